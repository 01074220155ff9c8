//! Renders objects and lists in the representation that the client accepts.

use std::io::Write;
use std::sync::Arc;

use coracle_api::{Clock, Reason, Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::{scale_cells, scale_columns};
use coracle_registry::attributes::Verb;
use coracle_registry::catalog::ResourceInfo;
use coracle_registry::object::{Form, Object, PARTIAL_KIND};
use coracle_registry::request::Request;
use coracle_registry::verbs::Listing;
use coracle_schema::protobuf;

use super::accept::{Encoding, PROTOBUF, ResponseFormat, Shape};
use super::list_body::ListBody;
use super::{Reply, RestRequest, query};

/// Renders the objects of one request or one watch.
pub(super) struct Renderer {
    info: Arc<ResourceInfo>,
    pub(super) accepted: ResponseFormat,
    is_scale: bool,
    /// How much of its object each table row includes, according to `includeObject`.
    row_object: Option<Form>,
    /// Whether the next table includes the column definitions. A watch sends them only with its first table.
    sends_columns: bool,
    clock: Clock,
}

impl Renderer {
    /// Negotiates the format of the response to `request`.
    pub(super) fn new(call: &RestRequest, request: &Request) -> Result<Self> {
        let is_scale = request.subresource_name() == "scale";
        let accepted = call.negotiate(|format| match format.shape {
            Shape::Object => format.encoding != Encoding::Protobuf || !request.kind().custom,
            Shape::Table => is_scale || (request.carries_object() && request.served.verbs(None).contains(&Verb::List)),
            Shape::Partial | Shape::PartialList => true,
            Shape::Discovery => false,
        })?;
        let row_object = match call.query.text("includeObject") {
            "Object" => Some(Form::Whole),
            "None" => None,
            other if accepted.shape == Shape::Table && !matches!(other, "" | "Metadata") => {
                return Err(Status::bad_request(format_args!(
                    "includeObject must be Metadata, Object or None, not {other:?}"
                )));
            }
            _ => Some(Form::Partial),
        };
        Ok(Self {
            info: request.served.clone(),
            accepted,
            is_scale,
            row_object,
            sends_columns: true,
            clock: call.registry.clock().clone(),
        })
    }

    /// Appends one object to `out`, as JSON.
    pub(super) fn object(&mut self, object: &Object, out: &mut Vec<u8>) -> Result<()> {
        match self.accepted.shape {
            Shape::Object | Shape::Discovery => object.write(Form::Whole, out),
            Shape::Partial => object.write_with_meta_version(Form::Partial, self.accepted.meta_version, out),
            Shape::PartialList => {
                return Err(Status::new(Reason::NotAcceptable, "a list was asked for, but this is one object"));
            }
            Shape::Table => {
                self.table(&json!({"resourceVersion": object.revision()}), std::slice::from_ref(object), out)?
            }
        }
        Ok(())
    }

    /// Returns the object of a bookmark event, which has only a type and this metadata.
    pub(super) fn bookmark(&self, metadata: Value) -> Value {
        let (kind, api_version) = match self.accepted.shape {
            Shape::Table => ("Table", self.accepted.meta_version),
            Shape::Partial | Shape::PartialList => (PARTIAL_KIND, self.accepted.meta_version),
            Shape::Object | Shape::Discovery => (&*self.info.kind.name, self.info.api_version.as_str()),
        };
        json!({"kind": kind, "apiVersion": api_version, "metadata": metadata})
    }

    /// Renders a list, with a `continue` token if there are more pages.
    pub(super) fn list(&mut self, listing: Listing) -> Result<Reply> {
        let kind = &self.info.kind;
        let mut metadata = json!({"resourceVersion": listing.revision});
        if let Some(last) = listing.objects.last().filter(|_| listing.more) {
            metadata["continue"] = query::continue_token(listing.revision, &last.0.key).into();
            if let Some(remaining) = listing.remaining {
                metadata["remainingItemCount"] = remaining.into();
            }
        } else if kind.custom && self.accepted.shape == Shape::Object {
            metadata["continue"] = "".into();
        }
        let (name, api_version, form) = match self.accepted.shape {
            Shape::Table => {
                let mut out = Vec::with_capacity(listing.objects.iter().map(Object::size).sum());
                self.table(&metadata, &listing.objects, &mut out)?;
                return Ok(Reply::document(out, self.accepted));
            }
            Shape::Partial => {
                return Err(Status::new(Reason::NotAcceptable, "one object was asked for, but this is a list"));
            }
            Shape::PartialList => ("PartialObjectMetadataList", self.accepted.meta_version, Form::Partial),
            Shape::Object | Shape::Discovery => {
                (&*kind.list_name, self.info.api_version.as_str(), if kind.custom { Form::Whole } else { Form::Bare })
            }
        };
        let fields = format!(r#""kind":"{name}","apiVersion":"{api_version}","metadata":{metadata}"#);
        if self.accepted.encoding == Encoding::Protobuf {
            let mut items = listing.objects.iter().map(|object| object.to_bytes(form));
            let list = protobuf::encode_list(format!("{{{fields}}}").as_bytes(), &mut items);
            return Ok(Reply::raw(PROTOBUF, list.map_err(Status::internal)?));
        }
        let body = ListBody::new(&fields, listing.objects, form, self.accepted.meta_version);
        Ok(Reply::list(body, self.accepted))
    }

    fn table(&mut self, metadata: &Value, objects: &[Object], out: &mut Vec<u8>) -> Result<()> {
        let strategy = &self.info.kind.strategy;
        let now = self.clock.now();
        let describe = |column: coracle_kinds::Column| {
            let coracle_kinds::Column { name, r#type, format, description, priority } = column;
            json!({"name": name, "type": r#type, "format": format, "description": description, "priority": priority})
        };
        let columns: Value = std::mem::take(&mut self.sends_columns)
            .then(|| {
                if self.is_scale { scale_columns() } else { strategy.columns() }
                    .into_iter()
                    .map(describe)
                    .collect::<Value>()
            })
            .into();
        let _ = write!(
            out,
            r#"{{"kind":"Table","apiVersion":"{}","metadata":{metadata},"columnDefinitions":{columns},"rows":["#,
            self.accepted.meta_version
        );
        for (index, object) in objects.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            out.extend_from_slice(br#"{"cells":"#);
            let value = object.value()?;
            let cells = if self.is_scale { scale_cells(&value, now) } else { strategy.cells(&value, now) };
            Value::Array(cells).write(out);
            out.extend_from_slice(br#","object":"#);
            match self.row_object {
                Some(form) => object.write_with_meta_version(form, self.accepted.meta_version, out),
                None => out.extend_from_slice(b"null"),
            }
            out.push(b'}');
        }
        out.extend_from_slice(b"]}");
        Ok(())
    }
}
