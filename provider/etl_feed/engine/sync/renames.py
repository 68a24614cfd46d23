"""A source column that is renamed goes on filling the receiver's column, under the name that it has there."""

from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from etl_feed.engine.model.records import Shape
from etl_feed.engine.source.catalog import Relation

ValueT = TypeVar("ValueT")


def follow_renames(shape: Shape, relation: Relation, taken: Collection[str]) -> Shape:
    """The shape in today's names. `taken` are the names that the table or the feed gives a meaning of their own."""
    by_place = {column.position: name for name, column in relation.columns.items()}
    spoken_for = {*shape.known, *(name for types in shape.types.values() for name in types)}
    today, aliases = {}, {}
    for name in dict.fromkeys([*shape.sent, *shape.aliases]):
        theirs, now = shape.aliases.get(name, name), name if name in relation.columns else None
        if now is None and shape.relation == relation.oid:
            moved = by_place.get(shape.places.get(name, 0))
            now = None if moved in spoken_for else moved
        today[name] = now if now and theirs not in taken else theirs
        if today[name] != theirs:
            aliases[today[name]] = theirs

    def listed(names: Iterable[str]) -> list[str]:
        return [today.get(name, name) for name in names]

    def keyed(values: Mapping[str, ValueT]) -> dict[str, ValueT]:
        return dict(zip(listed(values), values.values(), strict=True))

    return shape.model_copy(
        update={
            **{field: listed(getattr(shape, field)) for field in ("key", "known", "sent", "added", "fitted")},
            "key_types": keyed(shape.key_types),
            "types": {name: keyed(types) for name, types in shape.types.items()},
            "widened": {name: listed(columns) for name, columns in shape.widened.items()},
            "aliases": aliases,
        }
    )


def with_places(shape: Shape, relation: Relation) -> Shape:
    """With what will tell a renamed column from a new one."""
    places = {name: column.position for name, column in relation.columns.items() if name in shape.sent}
    return shape.model_copy(update={"relation": relation.oid, "places": places})
