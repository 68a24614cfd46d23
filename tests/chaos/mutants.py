"""Settings that give up a guarantee without the tenant's knowledge. The harness must catch each."""

from tests.chaos.source import FEED_TABLES, KEYLESS

MUTANTS = {
    "timestamp-window": {
        "tables": [table if table["name"] in KEYLESS else {**table, "max_lateness": "0.001 s"} for table in FEED_TABLES]
    },
    "no-temporary-name": {"upload": "direct"},
}
