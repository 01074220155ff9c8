//! Content negotiation.

use coracle_api::{Reason, Result, Status};
use coracle_registry::object::META_V1;

pub(super) const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
pub(super) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// The quality, and then minus the number of wildcards. The greater is the more wanted.
type Rank = (f32, isize);

/// One entry of an `Accept` header, or a `Content-Type`.
#[derive(Clone, Copy)]
pub(super) struct MediaType<'a>(pub(super) &'a str);

impl<'a> MediaType<'a> {
    /// `application/json`, without parameters.
    pub(super) fn essence(self) -> &'a str {
        self.0.split(';').next().unwrap_or_default().trim()
    }

    fn parameter(self, name: &str) -> Option<&'a str> {
        let mut parameters = self.0.split(';').skip(1).filter_map(|each| each.split_once('='));
        parameters.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    }

    fn rank(self) -> Rank {
        let quality = self.parameter("q").map_or(1.0, |text| text.parse().unwrap_or(0.0));
        (quality, -self.essence().matches('*').count().cast_signed())
    }

    fn form(self) -> Option<Accepted> {
        let encoding = match self.essence() {
            "*/*" | "application/*" | JSON => Encoding::Json,
            YAML => Encoding::Yaml,
            PROTOBUF => Encoding::Protobuf,
            _ => return None,
        };
        let [kind, group, version] = ["as", "g", "v"].map(|name| self.parameter(name));
        let shape = match (kind, group, version) {
            (None, None, None) => Shape::Itself,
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
        can_stream.then_some(Accepted {
            shape,
            meta_version: if version == Some("v1beta1") { "meta.k8s.io/v1beta1" } else { META_V1 },
            encoding,
            pretty: self.parameter("pretty") == Some("1"),
        })
    }
}

/// What an object or a list is sent as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Itself,
    Table,
    Partial,
    PartialList,
    /// Aggregated discovery.
    Discovery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Json,
    Yaml,
    Protobuf,
}

impl Encoding {
    pub(super) fn media_type(self) -> &'static str {
        match self {
            Self::Json => JSON,
            Self::Yaml => YAML,
            Self::Protobuf => PROTOBUF,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Accepted {
    pub(super) shape: Shape,
    /// The apiVersion of a Table, and of metadata alone.
    pub(super) meta_version: &'static str,
    pub(super) encoding: Encoding,
    pub(super) pretty: bool,
}

impl Accepted {
    pub(super) const PLAIN: Self =
        Self { shape: Shape::Itself, meta_version: META_V1, encoding: Encoding::Json, pretty: false };
}

/// The most wanted of the forms that the route offers.
///
/// Objects are stored as JSON, so protobuf costs a parse for each. It is chosen only if the client does not take the
/// same shape in JSON.
pub(super) fn negotiate(header: &str, is_offered: impl Fn(Accepted) -> bool) -> Result<Accepted> {
    if header.is_empty() || header == JSON {
        return Ok(Accepted::PLAIN);
    }
    let possible = || {
        let forms = header.split(',').map(MediaType).filter_map(|media| Some((media.rank(), media.form()?)));
        forms.filter(|(_, form)| is_offered(*form))
    };
    let best = most_wanted(possible()).ok_or_else(not_acceptable)?;
    let in_json = Accepted { encoding: Encoding::Json, ..best };
    let takes_json = || possible().any(|((quality, _), form)| quality > 0.0 && form == in_json);
    Ok(if best.encoding == Encoding::Protobuf && takes_json() { in_json } else { best })
}

/// For a document that has no other form: the most wanted of `offered`, whose first is the default.
pub(super) fn choose(header: &str, offered: &[&'static str]) -> Result<&'static str> {
    let matching = |media: MediaType| match media.essence() {
        "" | "*/*" | "application/*" => offered.first(),
        wanted => offered.iter().find(|each| **each == wanted),
    };
    let possible = header.split(',').map(MediaType).filter_map(|media| Some((media.rank(), *matching(media)?)));
    most_wanted(possible).ok_or_else(|| refusal(offered.join(", ")))
}

/// Of equals, the first.
fn most_wanted<T>(ranked: impl Iterator<Item = (Rank, T)>) -> Option<T> {
    ranked.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, best)| best)
}

pub(super) fn not_acceptable() -> Status {
    refusal(format!("{JSON}, {YAML} (not for a watch), {PROTOBUF} (not for a custom resource or a Table)"))
}

fn refusal(offered: String) -> Status {
    let message = format_args!("only the following media types are accepted: {offered}");
    Status::new(Reason::NotAcceptable, message).with_details(Default::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_form_that_we_have_is_chosen() {
        use Encoding::{Json, Protobuf, Yaml};
        let metadata = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
        for (header, chosen) in [
            ("", Some((Shape::Itself, Json))),
            (PROTOBUF, Some((Shape::Itself, Protobuf))),
            (&format!("{PROTOBUF}, */*"), Some((Shape::Itself, Json))),
            (&format!("{PROTOBUF}, {JSON};q=0"), Some((Shape::Itself, Protobuf))),
            (&format!("{PROTOBUF}{metadata}, {JSON}{metadata}, {JSON}"), Some((Shape::Partial, Json))),
            (&format!("{PROTOBUF}{metadata}, {JSON}"), Some((Shape::Partial, Protobuf))),
            ("application/json;q=0.5, application/yaml", Some((Shape::Itself, Yaml))),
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
