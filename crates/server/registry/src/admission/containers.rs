//! Iteration over the containers of a pod, for the plugins that change them.

use coracle_json::Value;

/// Returns a pod's regular and init containers, each with the noun that messages use for it.
pub(super) fn containers_mut(pod: &mut Value) -> impl Iterator<Item = (&'static str, &mut Value)> {
    let lists = pod["spec"].fields_mut().filter_map(|(field, list)| match field.as_str() {
        "containers" => Some(("container", list.as_array_mut()?)),
        "initContainers" => Some(("init container", list.as_array_mut()?)),
        _ => None,
    });
    lists.flat_map(|(noun, list)| list.iter_mut().map(move |container| (noun, container)))
}
