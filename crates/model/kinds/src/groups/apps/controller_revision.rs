//! The kind ControllerRevision.

use coracle_api::ResourceId;
use coracle_json::Value;

use crate::column::{AGE, NAME, count, text};
use crate::row::Row;
use crate::validation::Cursor;
use crate::{ValueExt, Write};

pub(super) const ROW: Row = Row {
    name: "ControllerRevision",
    plural: "controllerrevisions",
    validate,
    columns: &[
        NAME,
        text("Controller", "Whose history it is.", controller_column),
        count("Revision", "Its place in that history.", "revision").typed("string"),
        AGE,
    ],
    ..Row::NAMESPACED
};

fn validate(revision: Cursor, write: Write) {
    revision.field("revision").non_negative();
    let data = revision.field("data");
    match write.old {
        Some(old) => revision.check_immutable(old, &["data"]),
        None => data.missing_if(!data.value.is_object(), "data must be a JSON object"),
    }
}

fn controller_column(revision: &Value) -> String {
    let owner = revision.list("metadata.ownerReferences").iter().find(|owner| owner.flag("controller"));
    owner.map_or("<none>".to_owned(), |owner| {
        let (group, _) = ResourceId::split_api_version(owner.text("apiVersion"));
        let dot = if group.is_empty() { "" } else { "." };
        format!("{}{dot}{group}/{}", owner.text("kind").to_lowercase(), owner.text("name"))
    })
}
