//! Finds the definitions that have one of another's names, so that a new one is not compared with its whole group.

use std::collections::BTreeSet;

use coracle_json::Value;
use foldhash::HashMap;

use super::group_of;

/// The definitions that have accepted each name, by the API group and that name.
#[derive(Default)]
pub(super) struct AcceptedNames(HashMap<(String, String), BTreeSet<String>>);

/// Returns a key for each of a definition's names. Categories are left out, because they cannot conflict.
fn keys<'a>(definition: &'a str, names: &'a Value) -> impl Iterator<Item = (String, String)> {
    let single = ["plural", "singular", "kind", "listKind"].into_iter().map(|field| &names[field]);
    let all = single.chain(names["shortNames"].items()).filter_map(Value::as_str);
    all.map(|name| (group_of(definition).to_owned(), name.to_owned()))
}

impl AcceptedNames {
    pub(super) fn add(&mut self, name: &str, crd: &Value) {
        for key in keys(name, &crd["status"]["acceptedNames"]) {
            self.0.entry(key).or_default().insert(name.to_owned());
        }
    }

    pub(super) fn remove(&mut self, name: &str, crd: &Value) {
        for key in keys(name, &crd["status"]["acceptedNames"]) {
            if self.0.get_mut(&key).is_some_and(|owners| owners.remove(name) && owners.is_empty()) {
                self.0.remove(&key);
            }
        }
    }

    /// Returns the other definitions that have accepted a name which this one wants.
    pub(super) fn rivals(&self, name: &str, crd: &Value) -> BTreeSet<&String> {
        let owners = keys(name, &crd["spec"]["names"]).filter_map(|key| self.0.get(&key)).flatten();
        owners.filter(|owner| *owner != name).collect()
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;

    #[test]
    fn a_rival_has_one_of_the_names_in_the_same_group() {
        let crd = |plural: &str, short: &str| {
            let names = json!({"plural": plural, "shortNames": [short], "categories": ["all"]});
            json!({"spec": {"names": names}, "status": {"acceptedNames": names}})
        };
        let all = [("cats.a.io", crd("cats", "c")), ("cows.b.io", crd("cows", "c")), ("dogs.a.io", crd("dogs", "d"))];
        let mut names = AcceptedNames::default();
        all.iter().for_each(|(name, crd)| names.add(name, crd));
        assert_eq!(Vec::from_iter(names.rivals("cows.a.io", &crd("cows", "c"))), ["cats.a.io"]);
        assert!(names.rivals("cats.a.io", &all[0].1).is_empty());
        all.iter().for_each(|(name, crd)| names.remove(name, crd));
        assert!(names.0.is_empty());
    }
}
