//! JSON patch (RFC 6902), as leniently as Kubernetes reads it.

use coracle_api::{Details, Reason, Result, Status};
use coracle_schema::text::MAX_DEPTH;
use json_patch::jsonptr::{PointerBuf, Token};
use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation, TestOperation};
use serde::Deserialize;
use serde_json::Value;

const MAX_OPERATIONS: usize = 10_000;
const MAX_COPIED_BYTES: usize = 3 << 20;
const MAX_SUNK_BYTES: usize = 12 << 20;

/// No part of the result counts as stored, since a patch may have moved it to a field of another type.
pub fn json_patch(object: &mut coracle_json::Value, patch: coracle_json::Value) -> Result<()> {
    let operations = Option::<Vec<Operation>>::deserialize(&patch)
        .map_err(|error| Status::bad_request(format_args!("error decoding patch: {error}")))?
        .unwrap_or_default();
    if operations.len() > MAX_OPERATIONS {
        let message = format!("a JSON patch may have {MAX_OPERATIONS} operations, and this has {}", operations.len());
        return Err(Status::new(Reason::RequestEntityTooLarge, format_args!("Request entity too large: {message}")));
    }
    let mut plain = Value::deserialize(&*object).map_err(Status::internal)?;
    let mut patcher = Patcher { object: &mut plain, copied_bytes: 0, sunk_bytes: 0 };
    for (index, operation) in operations.into_iter().enumerate() {
        let subject = format!("operation {index} of the patch ({} {})", operation.op, operation.path);
        patcher.run(operation).map_err(|problem| rejected(format_args!("{subject} failed: {problem}")))?;
    }
    *object = plain.into();
    Ok(())
}

/// The answer to a patch that is well formed and cannot be carried out.
pub(crate) fn rejected(message: impl std::fmt::Display) -> Status {
    Status::new(Reason::Invalid, message).with_details(Details::default())
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an operation")]
struct Operation {
    op: String,
    path: Text,
    from: Text,
    value: Value,
}

/// A pointer as it was given, if it was.
#[derive(Default, Deserialize)]
struct Text(Option<String>);

impl Text {
    fn steps(&self) -> usize {
        self.0.as_deref().map_or(0, |text| text.matches('/').count())
    }

    fn check_depth(&self, value: &Value) -> Result<(), String> {
        if self.steps() + coracle_schema::text::depth(&value.clone().into()) > MAX_DEPTH {
            return Err(format!("exceeded max depth: lists and objects may nest {MAX_DEPTH} deep"));
        }
        Ok(())
    }
}

impl std::fmt::Display for Text {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.as_deref().unwrap_or("without a path"))
    }
}

/// A strict pointer whose parent exists, and what is there now.
struct Place<'a> {
    path: PointerBuf,
    value: Option<&'a Value>,
    in_list: bool,
}

impl<'a> Place<'a> {
    /// A key that an object lacks reads as null.
    fn read(&self) -> Result<&'a Value, String> {
        self.value.or((!self.in_list).then_some(&Value::Null)).ok_or_else(|| "the index is out of range".to_owned())
    }
}

struct Patcher<'a> {
    object: &'a mut Value,
    copied_bytes: usize,
    sunk_bytes: usize,
}

impl Patcher<'_> {
    fn run(&mut self, Operation { op, path, from, value }: Operation) -> Result<(), String> {
        match op.as_str() {
            "add" => self.add(&path, value),
            "remove" => self.remove(&path).map(drop),
            "move" if path.steps() <= from.steps() => self.remove(&from).and_then(|moved| self.insert(&path, moved)),
            "move" => {
                let moved = self.remove(&from)?;
                // Measuring the depth of a large value again and again must not take for ever.
                self.sunk_bytes += moved.to_string().len();
                if self.sunk_bytes > MAX_SUNK_BYTES {
                    return Err(format!("moves may take {MAX_SUNK_BYTES} bytes deeper in all"));
                }
                self.add(&path, moved)
            }
            "copy" => {
                let copy = self.locate(&from, false)?.read()?.clone();
                self.copied_bytes += copy.to_string().len();
                if self.copied_bytes > MAX_COPIED_BYTES {
                    return Err(format!("copies may add {MAX_COPIED_BYTES} bytes in all"));
                }
                self.add(&path, copy)
            }
            "replace" => match self.locate(&path, false)? {
                Place { value: None, in_list: false, .. } => self.add(&path, value),
                Place { path: strict, .. } => {
                    path.check_depth(&value)?;
                    self.strictly(PatchOperation::Replace(ReplaceOperation { path: strict, value }))
                }
            },
            "test" => match self.locate(&path, false)? {
                place if place.read()?.is_null() && value.is_null() => Ok(()),
                Place { path, .. } => self.strictly(PatchOperation::Test(TestOperation { path, value })),
            },
            _ => Err("there is no such operation".to_owned()),
        }
    }

    fn add(&mut self, path: &Text, value: Value) -> Result<(), String> {
        path.check_depth(&value)?;
        self.insert(path, value)
    }

    fn insert(&mut self, path: &Text, value: Value) -> Result<(), String> {
        let path = self.locate(path, true)?.path;
        if path.is_root() {
            return Err("the whole object can only be replaced".to_owned());
        }
        self.strictly(PatchOperation::Add(AddOperation { path, value }))
    }

    fn remove(&mut self, path: &Text) -> Result<Value, String> {
        let path = self.locate(path, false)?.path;
        let removed = self.object.pointer_mut(path.as_str()).map(Value::take).unwrap_or_default();
        self.strictly(PatchOperation::Remove(RemoveOperation { path })).map(|()| removed)
    }

    fn strictly(&mut self, operation: PatchOperation) -> Result<(), String> {
        json_patch::patch_unsafe(self.object, &[operation]).map_err(|error| error.kind.to_string())
    }

    /// Negative indexes count from the end, which for an insertion is one further on.
    fn locate(&self, text: &Text, inserting: bool) -> Result<Place<'_>, String> {
        let text = text.0.as_deref().filter(|text| text.is_empty() || text.contains('/')).ok_or("a path is missing")?;
        let mut place = Place { path: PointerBuf::new(), value: Some(self.object), in_list: false };
        let mut steps = text.split('/').skip(1).peekable();
        while let Some(step) = steps.next() {
            let step = step.replace("~1", "/").replace("~0", "~");
            match place.value {
                Some(Value::Object(entries)) => {
                    (place.value, place.in_list) = (entries.get(&step), false);
                    place.path.push_back(Token::new(step));
                }
                Some(Value::Array(items)) => {
                    let end = items.len() + usize::from(inserting && steps.peek().is_none());
                    let index = match step.parse::<isize>() {
                        Ok(index) => usize::try_from(index).ok().or(end.checked_add_signed(index)),
                        Err(_) => (step == "-").then_some(items.len()),
                    };
                    let index = index.ok_or_else(|| format!("{step:?} is not an index of the list"))?;
                    (place.value, place.in_list) = (items.get(index), true);
                    place.path.push_back(index);
                }
                _ => return Err(format!("there is no object or list at {}", place.path)),
            }
        }
        Ok(place)
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::{Value, json};
    use coracle_schema::text::depth;

    use super::*;

    fn patched(patch: Value) -> Result<Value, u16> {
        let mut object = json!({"list": [1, 2]});
        json_patch(&mut object, patch).map(|()| object).map_err(|status| status.code)
    }

    #[test]
    fn operations_are_read_leniently() {
        for (operation, expected) in [
            (json!({"op": "test", "path": "/none", "value": null}), Ok(json!({"list": [1, 2]}))),
            (json!({"op": "replace", "path": "/a~1b", "value": 1}), Ok(json!({"list": [1, 2], "a/b": 1}))),
            (json!({"op": "remove", "path": "/list/-1"}), Ok(json!({"list": [1]}))),
            (json!({"op": "add", "path": "/list/-1", "value": 3}), Ok(json!({"list": [1, 2, 3]}))),
            (json!({"op": "move", "from": "/list/0", "path": "/list/-"}), Ok(json!({"list": [2, 1]}))),
            (json!({"op": "test", "path": "/list", "value": null}), Err(422)),
            (json!({"op": "test", "path": "/none/deeper", "value": null}), Err(422)),
            (json!({"op": "replace", "path": "/list/2", "value": 1}), Err(422)),
            (json!({"op": "remove", "path": "/none"}), Err(422)),
            (json!({"op": "guess", "path": "/list"}), Err(422)),
            (json!("add"), Err(400)),
        ] {
            assert_eq!(patched(json!([operation])), expected, "{operation}");
        }
    }

    #[test]
    fn a_patch_cannot_be_endless_or_grow_the_object_without_bound() {
        let repeated = |operation: Value, count| patched(vec![operation; count].into());
        assert_eq!(repeated(json!({"op": "test", "path": "/none"}), MAX_OPERATIONS + 1), Err(413));
        assert_eq!(repeated(json!({"op": "copy", "from": "/list", "path": "/list/-"}), 40), Err(422));
        let deepen = json!({"op": "copy", "from": "/list", "path": "/list/0"});
        let trim = json!({"op": "remove", "path": "/list/1"});
        let deepened =
            |levels: usize| patched([&deepen, &trim].into_iter().cycle().take(2 * levels).cloned().collect());
        assert_eq!(deepened(MAX_DEPTH - 2).map(|object| depth(&object)), Ok(MAX_DEPTH));
        assert_eq!(deepened(MAX_DEPTH - 1), Err(422));
    }
}
