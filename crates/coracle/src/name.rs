//! Parses the name of one pod, node or ServiceAccount, which may be written as kubectl writes it.

use coracle_api::ObjectKey;

const POD: [&str; 3] = ["pod", "pods", "po"];
const NODE: [&str; 3] = ["node", "nodes", "no"];
const SERVICE_ACCOUNT: [&str; 3] = ["serviceaccount", "serviceaccounts", "sa"];
/// The user name of a ServiceAccount is this, followed by `NAMESPACE:NAME`.
pub(crate) const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";

/// Reads `NAME`, `NAMESPACE/NAME`, or `pod/NAME` with an optional `-n NAMESPACE`.
pub(crate) fn pod(text: &str, default_namespace: &str) -> ObjectKey {
    namespaced(text, POD, default_namespace)
}

/// Reads the same forms as for a pod, or the account's user name.
pub fn service_account(text: &str, default_namespace: &str) -> ObjectKey {
    match text.strip_prefix(SERVICE_ACCOUNT_PREFIX).and_then(|rest| rest.split_once(':')) {
        Some((namespace, name)) => ObjectKey::new(namespace, name),
        None => namespaced(text, SERVICE_ACCOUNT, default_namespace),
    }
}

/// Reads `NAME` or `node/NAME`.
pub(crate) fn node(text: &str) -> String {
    without_kind(text, NODE).unwrap_or(text).to_owned()
}

fn without_kind<'a>(text: &'a str, kinds: [&str; 3]) -> Option<&'a str> {
    let (kind, name) = text.split_once(['/', ' '])?;
    kinds.iter().any(|each| each.eq_ignore_ascii_case(kind)).then_some(name)
}

/// Text of any other form is taken as a name, so that the server's error quotes it.
fn namespaced(text: &str, kinds: [&str; 3], default_namespace: &str) -> ObjectKey {
    let mut words = Vec::from_iter(text.split(|each: char| each == '=' || each.is_whitespace()));
    words.retain(|word| !word.is_empty());
    let flag = words.windows(2).position(|pair| matches!(pair[0], "-n" | "--namespace"));
    let flagged = flag.and_then(|at| words.drain(at..at + 2).next_back());
    let rest = words.join(" ");
    let namespace = flagged.unwrap_or(default_namespace);
    match (without_kind(&rest, kinds), rest.split_once('/')) {
        (Some(name), _) => ObjectKey::new(namespace, name),
        (None, Some((own, name))) if flagged.is_none_or(|flagged| flagged == own) => ObjectKey::new(own, name),
        _ => ObjectKey::new(namespace, &rest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_have_a_kind_or_a_namespace() {
        for (texts, namespace, name) in [
            (&["p", "pod/p", "Pods/p", "po p"][..], "context", "p"),
            (&["a/p", "p -n a", "pod/p -n a", "-n a pod p", "pod/p --namespace=a", "a/p -n a"], "a", "p"),
            (&["pod -n pod", "pod/pod -n pod"], "pod", "pod"),
            (&["b/p -n a"], "a", "b/p"),
        ] {
            for text in texts {
                assert_eq!(pod(text, "context"), ObjectKey::new(namespace, name), "{text}");
            }
        }
        for text in ["a/b", "sa/b -n a", "system:serviceaccount:a:b"] {
            assert_eq!(service_account(text, "context"), ObjectKey::new("a", "b"), "{text}");
        }
        assert_eq!(["node", "node/node", "no/node"].map(node), ["node"; 3]);
    }
}
