//! ControllerRevision.

use coracle_api::ResourceId;
use coracle_json::Value;

use crate::Write;
use crate::toolkit::column::{AGE, NAME, count, text};
use crate::toolkit::{At, Row, ValueExt};

pub(super) const ROW: Row = Row {
    name: "ControllerRevision",
    plural: "controllerrevisions",
    validate,
    columns: &[
        NAME,
        text("Controller", "Whose history it is.", controller),
        count("Revision", "Its place in that history.", "revision").typed("string"),
        AGE,
    ],
    ..Row::NAMESPACED
};

fn validate(revision: At, write: Write) {
    revision.field("revision").non_negative();
    let data = revision.field("data");
    match write.old {
        Some(old) => revision.keeps(old, &["data"]),
        None => data.missing_if(!data.value.is_object(), "data must be a JSON object"),
    }
}

fn controller(revision: &Value) -> String {
    let owner = revision.list("metadata.ownerReferences").iter().find(|owner| owner.flag("controller"));
    owner.map_or("<none>".to_owned(), |owner| {
        let (group, _) = ResourceId::split_api_version(owner.text("apiVersion"));
        let dot = if group.is_empty() { "" } else { "." };
        format!("{}{dot}{group}/{}", owner.text("kind").to_lowercase(), owner.text("name"))
    })
}
