"""The guess at what is secret, with no database."""

import json
import random
import string
from base64 import b64encode
from hashlib import sha256
from uuid import UUID

import pytest

from etl_feed.engine.model.columns import Kind
from etl_feed.engine.model.secrecy import Suspect


def made(alphabet, length, count=20):
    chance = random.Random(length)
    return ["".join(chance.choices(alphabet, k=length)) for _ in range(count)]


BASE62 = string.ascii_letters + string.digits
HASHES = [sha256(bytes(n)).hexdigest() for n in range(20)]
UUIDS = [str(UUID(each[:32])) for each in HASHES]
[RANDOM] = made(BASE62, 32, 1)


def why(column, values=(), *, table="thing", kind=Kind.TEXT, key=(), pointers=(), **others):
    samples = {column: values, **others}
    return Suspect(table, dict.fromkeys(samples, kind), key, pointers, samples.__getitem__).why_secret(column)


def spellings(name):
    first, *rest = name.split("_")
    return [name, name.upper(), first + "".join(map(str.title, rest)), " ".join([first, *rest]).title(), f"{name}2"]


SECRET_NAMES = """password user_pass pwd encrypted_password password_digest hmac_key private_key api_key otp_secret
    two_factor_backup_codes recovery_codes refresh_token tokens client_secret signing_key aws_secret_access_key salt
    credentials session_key invite_code card_number cvv pin_hash connection_string key_hash stripe_key license_key"""
ORDINARY_NAMES = """id customer_id api_key_id sort_key idempotency_key cache_key public_key content_hash sha256 etag
    token_type token_count password_changed_at secretary passenger compass footprint author shipping key code keyword
    country_code tokenizer monkey boarding_pass pinned_note description value"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_secret_name_in_any_spelling(name):
    assert {why(spelled) for spelled in [*spellings(name), name.replace("_", "")]} == {"its name"}


@pytest.mark.parametrize("name", ORDINARY_NAMES.split())
def test_an_ordinary_name_in_any_spelling(name):
    assert {why(spelled) for spelled in spellings(name)[:-1]} == {None}


def test_few_numbers_are_secret():
    columns = ["pin", "otp", "verification_code", "tokens", "input_tokens", "otp_attempts", "customer_key", "code"]
    assert [name for name in columns if why(name, kind=Kind.INTEGER)] == columns[:3]
    assert not why("has_password", kind=Kind.BOOLEAN)


@pytest.mark.parametrize(
    "value",
    [
        "-----BEGIN RSA " + "PRIVATE KEY-----\nabc",
        b64encode(b"-----BEGIN " + b"PRIVATE KEY-----\n" + b"a" * 900).decode(),
        f"$2b$12${RANDOM}",
        f"$argon2id$v=19$m=65536,t=3,p=4${RANDOM}",
        f"pbkdf2_sha256$600000${RANDOM}",
        f"eyJ{RANDOM}.{RANDOM}.{RANDOM}",
        f"use sk_live_{RANDOM} for now",
        f"Bearer {RANDOM}",
        "postgres://app:hunter2@db.example/app",
        "redis://:hunter2@cache.example",
        "https://api.example/v1?page=2&access_token=hunter2",
        f"https://files.example/a?sig={RANDOM}",
        f"https://app.example/reset-password/{RANDOM}",
        "Server=db;User Id=app;Password=hunter2;",
        "host=db password=hunter2 user=app",
        "---\nsmtp:\n  password: hunter2\n  port: 25",
        '"apiKey"=>"hunter2"',
        "<login><password>hunter2</password></login>",
        'a:1:{s:8:"password";s:7:"hunter2";}',
        '{"smtp": [{"auth": {"user": "a", "pass": "b c"}}]}',
        '{"backupCodes": ["1234"]}',
        '{"pin": 1234}',
        '{"env": [{"name": "SMTP_PASSWORD", "value": "hunter2"}]}',
        f'{{"mailgun": {{"key": "{RANDOM}"}}}}',
        json.dumps({"body": json.dumps({"clientSecret": "hunter2"})}),
        f"401: invalid API key phx_{RANDOM}",
        f"Incorrect API key provided: {RANDOM}.",
        "Your temporary password is hunter2",
        "Use code 482913 to log in",
        "<p>Verify your address with this code:</p>\n<b>482913</b>",
        "482913 is your verification code",
        f"https://flows.example/webhook/{UUIDS[0]}",
        f"https://discord.example/api/webhooks/1234/{RANDOM}",
        '{"password": "a value that was cut sho',
    ],
)
def test_one_secret_among_ordinary_values(value):
    reason = why("note", [*map(str, range(50)), value])
    assert reason.startswith("it holds a")
    assert "hunter2" not in reason


@pytest.mark.parametrize(
    "value",
    [
        "Forgot your password: click here to get another",
        "The password is required, and the token is unrecognisable",
        "Login failed with status code 500",
        "Ships to postal code 75011",
        "https://docs.example/webhooks/getting-started-with-events",
        b64encode(b"%PDF-1.4" + random.Random(0).randbytes(900)).decode(),
        '{"name": "input_tokens", "value": "120"}',
        "Basic understanding of bookkeeping",
        "https://shop.example:8443/a/b?page=2&mail=a@b.example",
        f"https://cdn.example/{HASHES[0]}.png",
        f"uploads/{HASHES[0]}.png",
        "InternationalBusinessMachinesCorporation",
        "2026-01-01T10:00:00.000Z",
        "GB29NWBK60161331926819",
        "1Z999AA10123456784",
        UUIDS[0],
        '{"input_tokens": 12, "max_tokens": "100", "tokens": {"in": 1}, "token_type": "bearer"}',
        '{"password": "", "secret": null, "requirePassword": true, "credentials": {}, "api_key": "[FILTERED]"}',
        f'{{"id": "{RANDOM}", "checksum": "{HASHES[0]}", "key": "colour", "value": "red"}}',
    ],
)
def test_ordinary_values(value):
    assert why("note", [value]) is None


@pytest.mark.parametrize(
    "values",
    [HASHES, made(BASE62, 24), made(BASE62 + "+/", 44), made(BASE62 + "-_", 1100), made(BASE62[26:52] + "234567", 32)],
)
def test_random_values_are_secret_unless_a_name_or_a_key_explains_them(values):
    assert why("blob", values) == why("mailer_key", values) == "its values look random"
    assert not any(why(name, values) for name in ("content_hash", "sha256", "stripeCustomerId", "idempotency_key"))
    assert not why("owner", values, pointers=["owner"])
    assert not why("ident", values, key=["ident"])


def test_a_name_in_doubt_is_settled_by_the_values():
    assert not why("project_key", ["OPS", "WEB"])
    assert why("project_key", UUIDS)
    assert why("login_challenge", UUIDS)
    assert not why("payload_key", [f"calls/{UUIDS[0]}/payload.json.gz"])
    assert why("endpoint", [f"https://a.example/in/{UUIDS[0]}"], table="WebhookCall")
    assert not why("url", ["https://a.example/in"], table="webhooks")
    assert why("url", [f"https://a.example/in/{RANDOM}"], table="webhooks")


def test_the_table_gives_a_column_its_meaning():
    for table, column in [("api_keys", "value"), ("Invitation", "code"), ("EmailTransport", "config")]:
        assert why(column, ["abc"], table=table)
    for table, column in [("api_keys", "name"), ("country", "code"), ("report", "config"), ("sessions", "room")]:
        assert not why(column, ["abc"], table=table)
    assert why("id", table="sessions", key=["id"], expires_at=[])
    assert not why("id", table="sessions", key=["id"], expires_at=[], token=[])


def test_keys_and_shapes_that_only_look_random():
    assert not why("customer_key", HASHES, table="dim_customers", key=["customer_key"])
    assert why("mailer_key", HASHES, table="dim_customers", key=["mailer_key"])
    assert not why("id", UUIDS, table="identity_credentials", key=["id"], config=[])
    assert not why("outline", HASHES, kind=Kind.OTHER)


def test_an_audit_trail_is_as_secret_as_the_tables_that_it_copies():
    copies = [json.dumps({"value": UUIDS[0]})]
    assert why("object", copies, item_type=["Plan", "ApiKey"]) == "item_type names a table of credentials in some rows"
    assert not why("object", copies, item_type=["Plan"])
    assert not why("object_id", UUIDS, item_type=["ApiKey"])


def test_a_value_is_as_secret_as_the_name_beside_it():
    assert why("meta_value", ["a", "b"], meta_key=["colour", "smtp.password"]) == "meta_key names a secret in some rows"
    assert not why("meta_value", ["a", "b"], meta_key=["colour", "size"])
    assert not why("meta_key", ["colour", "smtp.password"], meta_value=["a", "b"])
    assert why("value", table="site_settings")
