//! Content negotiation.

use coracle_api::{Reason, Result, Status};

/// One entry of an `Accept` header, or a `Content-Type`.
#[derive(Clone, Copy)]
pub(super) struct MediaType<'a>(pub(super) &'a str);

impl<'a> MediaType<'a> {
    /// `application/json`, without parameters.
    pub(super) fn essence(self) -> &'a str {
        self.0.split(';').next().unwrap_or_default().trim()
    }

    /// Empty if the parameter is absent.
    pub(super) fn parameter(self, name: &str) -> &'a str {
        self.0.split(';').find_map(|each| each.trim().strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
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
pub(super) struct Accepted {
    pub(super) shape: Shape,
    pub(super) yaml: bool,
}

/// The most wanted of the forms that we can send. Protobuf is not among them: every client also takes JSON.
pub(super) fn negotiate(header: &str) -> Result<Accepted> {
    let quality = |media: &MediaType| media.parameter("q").parse().unwrap_or(1.0_f32);
    let offered = |media: MediaType| {
        let yaml = match media.essence() {
            "" | "*/*" | "application/*" | "application/json" => false,
            "application/yaml" => true,
            _ => return None,
        };
        let shape = match (media.parameter("as"), media.parameter("g"), media.parameter("v")) {
            ("", ..) => Shape::Itself,
            ("Table", "meta.k8s.io", "v1") => Shape::Table,
            ("PartialObjectMetadata", "meta.k8s.io", "v1") => Shape::Partial,
            ("PartialObjectMetadataList", "meta.k8s.io", "v1") => Shape::PartialList,
            ("APIGroupDiscoveryList", "apidiscovery.k8s.io", "v2") => Shape::Discovery,
            _ => return None,
        };
        Some(Accepted { shape, yaml })
    };
    let possible = header.split(',').map(MediaType).filter_map(|media| Some((quality(&media), offered(media)?)));
    // Of equals, `min_by` takes the first.
    possible.min_by(|(a, _), (b, _)| b.total_cmp(a)).map(|(_, accepted)| accepted).ok_or_else(|| {
        let message = "only the following media types are accepted: application/json, application/yaml";
        Status::new(Reason::NotAcceptable, message).with_details(Default::default())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_form_that_we_have_is_chosen() {
        for (header, chosen) in [
            ("", Some((Shape::Itself, false))),
            ("application/vnd.kubernetes.protobuf, */*", Some((Shape::Itself, false))),
            ("application/json;q=0.5, application/yaml", Some((Shape::Itself, true))),
            (
                "application/json;as=Table;v=v9;g=meta.k8s.io,application/json; as=Table; v=v1; g=meta.k8s.io",
                Some((Shape::Table, false)),
            ),
            ("text/html", None),
        ] {
            assert_eq!(negotiate(header).ok().map(|accepted| (accepted.shape, accepted.yaml)), chosen, "{header}");
        }
    }
}
