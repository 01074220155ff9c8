//! JSON patch (RFC 6902), with the same leniency as Kubernetes.

use coracle_api::{Details, Reason, Result, Status};
use coracle_schema::text::MAX_DEPTH;
use json_patch::jsonptr::{PointerBuf, Token};
use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation, TestOperation};
use serde::Deserialize;
use serde_json::Value;

const MAX_OPERATIONS: usize = 10_000;
const MAX_COPIED_BYTES: usize = 3 << 20;
const MAX_BYTES_MOVED_DEEPER: usize = 12 << 20;

/// Applies a JSON patch. No part of the result is marked as stored, because the patch may have moved a part to a field
/// of another type, where it has to be normalised again.
pub fn json_patch(object: &mut coracle_json::Value, patch: coracle_json::Value) -> Result<()> {
    run(object, &patch, FailedTest::IsAnError)
}

/// Applies the JSON patch of an admission policy. If a `test` fails, the object stays as it is.
pub fn conditional_json_patch(object: &mut coracle_json::Value, patch: &coracle_json::Value) -> Result<()> {
    run(object, patch, FailedTest::SkipsThePatch)
}

#[derive(PartialEq, Eq)]
enum FailedTest {
    IsAnError,
    SkipsThePatch,
}

fn run(object: &mut coracle_json::Value, patch: &coracle_json::Value, failed_test: FailedTest) -> Result<()> {
    let operations = Option::<Vec<Operation>>::deserialize(patch)
        .map_err(|error| Status::bad_request(format_args!("error decoding patch: {error}")))?
        .unwrap_or_default();
    if operations.len() > MAX_OPERATIONS {
        let message = format!("a JSON patch may have {MAX_OPERATIONS} operations, and this has {}", operations.len());
        return Err(Status::new(Reason::RequestEntityTooLarge, format_args!("Request entity too large: {message}")));
    }
    let mut plain = Value::deserialize(&*object).map_err(Status::internal)?;
    let mut patcher = Patcher { object: &mut plain, copied_bytes: 0, bytes_moved_deeper: 0 };
    for (index, operation) in operations.into_iter().enumerate() {
        let subject = format!("operation {index} of the patch ({} {})", operation.op, operation.path);
        let is_condition = failed_test == FailedTest::SkipsThePatch
            && operation.op == "test"
            && patcher.locate(&operation.path, false).is_ok_and(|location| location.read().is_ok());
        // In a policy, Kubernetes finds no value equal to a null that the `test` spells out.
        let expects_null = patch.items()[index].get("value").is_some_and(coracle_json::Value::is_null);
        let outcome = patcher.run(operation);
        if is_condition && (expects_null || outcome.is_err()) {
            return Ok(());
        }
        outcome.map_err(|problem| rejected(format_args!("{subject} failed: {problem}")))?;
    }
    *object = plain.into();
    Ok(())
}

/// Builds the 422 for a patch that is well formed but cannot be applied.
pub(crate) fn rejected(message: impl std::fmt::Display) -> Status {
    Status::new(Reason::Invalid, message).with_details(Details::default())
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an operation")]
struct Operation {
    op: String,
    path: RawPointer,
    from: RawPointer,
    value: Value,
}

/// A JSON pointer as the client sent it, or `None` if the operation has none.
#[derive(Default, Deserialize)]
struct RawPointer(Option<String>);

impl RawPointer {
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

impl std::fmt::Display for RawPointer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.as_deref().unwrap_or("without a path"))
    }
}

/// The target of an operation: an RFC 6901 pointer whose parent exists, and the current value there.
struct Location<'a> {
    path: PointerBuf,
    value: Option<&'a Value>,
    in_list: bool,
}

impl<'a> Location<'a> {
    /// Returns the current value. As in Kubernetes, a missing key reads as null, while a missing list index is an
    /// error.
    fn read(&self) -> Result<&'a Value, String> {
        self.value.or((!self.in_list).then_some(&Value::Null)).ok_or_else(|| "the index is out of range".to_owned())
    }
}

struct Patcher<'a> {
    object: &'a mut Value,
    copied_bytes: usize,
    bytes_moved_deeper: usize,
}

impl Patcher<'_> {
    fn run(&mut self, Operation { op, path, from, value }: Operation) -> Result<(), String> {
        match op.as_str() {
            "add" => self.add(&path, value),
            "remove" => self.remove(&path).map(drop),
            "move" if path.steps() <= from.steps() => self.remove(&from).and_then(|moved| self.insert(&path, moved)),
            "move" => {
                let moved = self.remove(&from)?;
                // Each move to a deeper path measures the depth of the moved value. Limit the total, or a patch could
                // take minutes.
                self.bytes_moved_deeper += moved.to_string().len();
                if self.bytes_moved_deeper > MAX_BYTES_MOVED_DEEPER {
                    return Err(format!("moves may take {MAX_BYTES_MOVED_DEEPER} bytes deeper in all"));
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
                Location { value: None, in_list: false, .. } => self.add(&path, value),
                Location { path: strict, .. } => {
                    path.check_depth(&value)?;
                    self.apply_strict(PatchOperation::Replace(ReplaceOperation { path: strict, value }))
                }
            },
            "test" => match self.locate(&path, false)? {
                location if location.read()?.is_null() && value.is_null() => Ok(()),
                Location { path, .. } => self.apply_strict(PatchOperation::Test(TestOperation { path, value })),
            },
            _ => Err("there is no such operation".to_owned()),
        }
    }

    fn add(&mut self, path: &RawPointer, value: Value) -> Result<(), String> {
        path.check_depth(&value)?;
        self.insert(path, value)
    }

    fn insert(&mut self, path: &RawPointer, value: Value) -> Result<(), String> {
        let path = self.locate(path, true)?.path;
        if path.is_root() {
            return Err("the whole object can only be replaced".to_owned());
        }
        self.apply_strict(PatchOperation::Add(AddOperation { path, value }))
    }

    fn remove(&mut self, path: &RawPointer) -> Result<Value, String> {
        let path = self.locate(path, false)?.path;
        let removed = self.object.pointer_mut(path.as_str()).map(Value::take).unwrap_or_default();
        self.apply_strict(PatchOperation::Remove(RemoveOperation { path })).map(|()| removed)
    }

    fn apply_strict(&mut self, operation: PatchOperation) -> Result<(), String> {
        json_patch::patch_unsafe(self.object, &[operation]).map_err(|error| error.kind.to_string())
    }

    /// Resolves a pointer. A negative index counts from the end of the list, and for an insertion `-1` means after the
    /// last item.
    fn locate(&self, text: &RawPointer, inserting: bool) -> Result<Location<'_>, String> {
        let text = text.0.as_deref().filter(|text| text.is_empty() || text.contains('/')).ok_or("a path is missing")?;
        let mut location = Location { path: PointerBuf::new(), value: Some(self.object), in_list: false };
        let mut steps = text.split('/').skip(1).peekable();
        while let Some(element) = steps.next() {
            let element = element.replace("~1", "/").replace("~0", "~");
            match location.value {
                Some(Value::Object(entries)) => {
                    location.value = entries.get(&element);
                    location.in_list = false;
                    location.path.push_back(Token::new(element));
                }
                Some(Value::Array(items)) => {
                    let end = items.len() + usize::from(inserting && steps.peek().is_none());
                    let index = match element.parse::<isize>() {
                        Ok(index) => usize::try_from(index).ok().or(end.checked_add_signed(index)),
                        Err(_) => (element == "-").then_some(items.len()),
                    };
                    let index = index.ok_or_else(|| format!("{element:?} is not an index of the list"))?;
                    location.value = items.get(index);
                    location.in_list = true;
                    location.path.push_back(index);
                }
                _ => return Err(format!("there is no object or list at {}", location.path)),
            }
        }
        Ok(location)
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
