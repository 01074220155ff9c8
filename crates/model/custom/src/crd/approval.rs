//! The API approval that CRDs in Kubernetes' own groups need.

use coracle_cel::url::Url;
use coracle_json::Value;
use coracle_kinds::ValueExt;

/// The state of the `api-approved.kubernetes.io` annotation, which a CRD in one of Kubernetes' own groups must have.
#[derive(PartialEq, Eq)]
pub(super) enum Approval<'a> {
    Approved(&'a str),
    Unapproved(&'a str),
    Missing,
    Malformed,
}

impl<'a> Approval<'a> {
    pub(super) const ANNOTATION: &'static str = "api-approved.kubernetes.io";
    pub(super) const REQUIRED_MESSAGE: &'static str = "protected groups must have approval annotation \"api-approved.kubernetes.io\", \
        holding a URL or a reason that starts with \"unapproved\"";

    /// Reads the annotation, or returns `None` if the CRD's group needs no approval.
    pub(super) fn of(crd: &'a Value) -> Option<Self> {
        let group = format!(".{}", crd.text("spec.group"));
        let protected = group.ends_with(".k8s.io") || group.ends_with(".kubernetes.io");
        protected.then(|| match crd.at("metadata.annotations")[Self::ANNOTATION].text("") {
            "" => Self::Missing,
            why if why.starts_with("unapproved") => Self::Unapproved(why),
            link if Url::parse(link).is_some_and(|url| !url.scheme.is_empty() && !url.host.is_empty()) => {
                Self::Approved(link)
            }
            _ => Self::Malformed,
        })
    }
}
