//! Checks the size and the keys of the group's lists and maps. The releases differ in where they report such errors.

use std::collections::HashSet;

use coracle_api::Version;

use crate::validation::Cursor;

/// Limits the length of a list, and returns the items to validate. From 1.35, a list that is too long has none.
pub(super) fn items(list: Cursor<'_>, max: usize) -> impl Iterator<Item = Cursor<'_>> {
    let is_checked = limit(list, max);
    list.items().filter(move |_| is_checked)
}

/// Limits the length of a list or a map, and returns whether its contents are to be validated.
pub(super) fn limit(list: Cursor, max: usize) -> bool {
    list.max_items(max);
    list.len() <= max || !list.profile().is_at_least(Version::V1_35)
}

/// Requires the field `key` of a list's item to differ from those in `seen`.
pub(super) fn unique<'a>(item: Cursor<'a>, key: &'a str, seen: &mut HashSet<&'a str>) {
    duplicate_place(item, item.field(key)).unique(seen);
}

/// Returns where a duplicate item is reported: at the item, or before 1.35 at its key.
pub(super) fn duplicate_place<'a>(item: Cursor<'a>, key: Cursor<'a>) -> Cursor<'a> {
    if item.profile().is_at_least(Version::V1_35) { key.reported_at(item) } else { key }
}

/// Returns each key of a map, with the place where its errors are reported: the map, or before 1.36 the entry.
pub(super) fn keys(map: Cursor<'_>) -> impl Iterator<Item = (&str, Cursor<'_>)> {
    let is_on_map = map.profile().is_at_least(Version::V1_36);
    map.entries().map(move |(key, entry)| (key, if is_on_map { entry.reported_at(map) } else { entry }))
}
