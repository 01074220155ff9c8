//! Content negotiation: chooses the format of a response from the `Accept` header.

use coracle_api::{Reason, Result, Status};
use coracle_registry::object::META_V1;

pub(super) const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
pub(super) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// The client's preference for a media type: its quality, and then the negated number of wildcards. A greater rank is
/// preferred.
type Rank = (f32, isize);

/// One entry of an `Accept` header, or a `Content-Type`.
#[derive(Clone, Copy)]
pub(super) struct MediaType<'a> {
    /// The type and subtype, such as `application/json`.
    pub(super) essence: &'a str,
    /// What follows the first semicolon.
    parameters: Option<&'a str>,
}

impl<'a> MediaType<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let (essence, parameters) = text.split_once(';').unzip();
        Self { essence: essence.unwrap_or(text).trim_ascii(), parameters }
    }

    fn parameter(self, name: &str) -> Option<&'a str> {
        let mut parameters = self.parameters?.split(';').filter_map(|item| item.split_once('='));
        parameters.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    }

    fn rank(self) -> Rank {
        let quality = self.parameter("q").map_or(1.0, |text| text.parse().unwrap_or(0.0));
        (quality, -self.essence.bytes().filter(|byte| *byte == b'*').count().cast_signed())
    }

    /// Returns the format that this media type asks for, or `None` if the server does not support it.
    fn response_format(self) -> Option<ResponseFormat> {
        let encoding = match self.essence {
            "*/*" | "application/*" | JSON => Encoding::Json,
            YAML => Encoding::Yaml,
            PROTOBUF => Encoding::Protobuf,
            _ => return None,
        };
        if self.parameters.is_none() {
            return Some(ResponseFormat { encoding, ..ResponseFormat::DEFAULT });
        }
        let [kind, group, version] = ["as", "g", "v"].map(|name| self.parameter(name));
        let shape = match (kind, group, version) {
            (None, None, None) => Shape::Object,
            (Some("APIGroupDiscoveryList"), Some("apidiscovery.k8s.io"), Some("v2")) => Shape::Discovery,
            (Some(kind), Some("meta.k8s.io"), Some("v1" | "v1beta1")) => match kind {
                "Table" if encoding != Encoding::Protobuf => Shape::Table,
                "PartialObjectMetadata" => Shape::Partial,
                "PartialObjectMetadataList" => Shape::PartialList,
                _ => return None,
            },
            _ => return None,
        };
        let can_stream = self.parameter("stream").is_none_or(|stream| stream == "watch" && encoding != Encoding::Yaml);
        can_stream.then_some(ResponseFormat {
            shape,
            meta_version: if version == Some("v1beta1") { "meta.k8s.io/v1beta1" } else { META_V1 },
            encoding,
            pretty: self.parameter("pretty") == Some("1"),
        })
    }
}

/// The representation of an object or a list, which the `as` parameter selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Object,
    Table,
    Partial,
    PartialList,
    /// Aggregated discovery.
    Discovery,
}

/// The serialization of a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Json,
    Yaml,
    Protobuf,
}

impl Encoding {
    /// Returns the `Content-Type` of this encoding.
    pub(super) fn media_type(self) -> &'static str {
        match self {
            Self::Json => JSON,
            Self::Yaml => YAML,
            Self::Protobuf => PROTOBUF,
        }
    }
}

/// The negotiated format of a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ResponseFormat {
    pub(super) shape: Shape,
    /// The `apiVersion` of a Table or a PartialObjectMetadata.
    pub(super) meta_version: &'static str,
    pub(super) encoding: Encoding,
    pub(super) pretty: bool,
}

impl ResponseFormat {
    /// The default format: the object itself, in compact JSON.
    pub(super) const DEFAULT: Self =
        Self { shape: Shape::Object, meta_version: META_V1, encoding: Encoding::Json, pretty: false };
}

/// Returns the format that the client prefers among those that the route offers, or a 406 error.
pub(super) fn negotiate(header: &str, is_offered: impl Fn(ResponseFormat) -> bool) -> Result<ResponseFormat> {
    if header.is_empty() || header == JSON {
        return Ok(ResponseFormat::DEFAULT);
    }
    let formats =
        header.split(',').map(MediaType::parse).filter_map(|media| Some((media.rank(), media.response_format()?)));
    highest_ranked(formats.filter(|(_, format)| is_offered(*format))).ok_or_else(not_acceptable)
}

/// Chooses among fixed media types, for a document that is not an API object. The first of `offered` is the default.
pub(super) fn choose(header: &str, offered: &[&'static str]) -> Result<&'static str> {
    let matching = |media: MediaType| match media.essence {
        "" | "*/*" | "application/*" => offered.first(),
        requested => offered.iter().find(|item| **item == requested),
    };
    let candidates =
        header.split(',').map(MediaType::parse).filter_map(|media| Some((media.rank(), *matching(media)?)));
    highest_ranked(candidates).ok_or_else(|| not_acceptable_error(offered.join(", ")))
}

/// Returns the item with the highest rank. The first one wins a tie.
fn highest_ranked<T>(ranked: impl Iterator<Item = (Rank, T)>) -> Option<T> {
    ranked.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, best)| best)
}

/// Returns the 406 error for a request for API objects.
pub(super) fn not_acceptable() -> Status {
    not_acceptable_error(format!("{JSON}, {YAML} (not for a watch), {PROTOBUF} (not for a custom resource or a Table)"))
}

fn not_acceptable_error(offered: String) -> Status {
    let message = format_args!("only the following media types are accepted: {offered}");
    Status::new(Reason::NotAcceptable, message).with_details(Default::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_preferred_supported_format_is_chosen() {
        use Encoding::{Json, Protobuf, Yaml};
        let metadata = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
        for (header, chosen) in [
            ("", Some((Shape::Object, Json))),
            (PROTOBUF, Some((Shape::Object, Protobuf))),
            (&format!("{PROTOBUF}, */*"), Some((Shape::Object, Protobuf))),
            (&format!("{JSON}, {PROTOBUF}"), Some((Shape::Object, Json))),
            (&format!("{PROTOBUF}, {JSON}"), Some((Shape::Object, Protobuf))),
            (&format!("{PROTOBUF}{metadata}, {JSON}{metadata}, {JSON}"), Some((Shape::Partial, Protobuf))),
            (&format!("{PROTOBUF}{metadata}, {JSON}"), Some((Shape::Partial, Protobuf))),
            ("application/json;q=0.5, application/yaml", Some((Shape::Object, Yaml))),
            (
                "application/json;as=Table;v=v9;g=meta.k8s.io,application/json; as=Table; v=v1; g=meta.k8s.io",
                Some((Shape::Table, Json)),
            ),
            ("text/html", None),
        ] {
            let found = negotiate(header, |_| true).ok();
            assert_eq!(found.map(|accepted| (accepted.shape, accepted.encoding)), chosen, "{header}");
        }
    }
}
