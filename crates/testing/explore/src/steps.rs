//! The steps that the user gives: what each one does, and which objects they have asked for by then.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use coracle::manifest::{self, Manifest};
use serde::{Deserialize, Serialize};

/// The `apiVersion` of a document of kind `Step`, by which a file in a folder can do something other than apply.
const STEP_API_VERSION: &str = "explore.coracle.dev/v1";

/// One thing that a user of the controller does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    /// The file or the argument that gave this step.
    pub(crate) name: String,
    pub(crate) action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Action {
    Apply(Vec<Manifest>),
    /// Deletes what a reference names, written as after `kubectl delete`.
    Delete(String),
    AdvanceClock(Duration),
    FailNode(String),
    RestoreNode(String),
    /// Deletes everything that the earlier steps applied. The explorer adds it as the last step.
    CleanUp,
}

/// All the steps of an exploration. They are numbered from 1, and the last is [`Action::CleanUp`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Steps(Vec<Step>);

impl Steps {
    /// Reads the positional arguments.
    pub(crate) fn read(arguments: &[String]) -> Result<Self> {
        let mut steps = Vec::new();
        for argument in arguments {
            let path = Path::new(argument);
            match argument.split_once(':').filter(|_| !path.exists()) {
                Some((verb, operand)) => {
                    let action = parse_action(verb, operand).with_context(|| format!("the step {argument}"))?;
                    steps.push(Step { name: argument.clone(), action });
                }
                None => {
                    let files = manifest::files(path).with_context(|| format!("cannot read {argument}"))?;
                    ensure!(!files.is_empty(), "{argument} has no YAML or JSON files");
                    for file in files {
                        steps.push(Step { name: file.display().to_string(), action: read_file(&file)? });
                    }
                }
            }
        }
        Ok(Self::new(steps))
    }

    pub(crate) fn new(mut steps: Vec<Step>) -> Self {
        steps.push(Step { name: "the final deletion".to_owned(), action: Action::CleanUp });
        Self(steps)
    }

    /// The number of the clean-up step, which is also the number of steps.
    pub(crate) fn last(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn get(&self, number: usize) -> &Step {
        &self.0[number - 1]
    }

    /// Such as `step 2 (resize.yaml)`.
    pub(crate) fn describe(&self, number: usize) -> String {
        format!("step {number} ({})", self.get(number).name)
    }

    /// The objects that a step applies. Empty if it does something else.
    pub(crate) fn manifests(&self, number: usize) -> &[Manifest] {
        match &self.get(number).action {
            Action::Apply(manifests) => manifests,
            _ => &[],
        }
    }

    /// Whether each step up to this one is an apply, so that [`Self::applied_by`] is all that the user has asked for.
    pub(crate) fn only_apply_until(&self, number: usize) -> bool {
        (1..=number).all(|each| !self.manifests(each).is_empty())
    }

    /// The newest version of each object that the steps up to this one apply, in the order of their first appearance.
    pub(crate) fn applied_by(&self, number: usize) -> Vec<Manifest> {
        let mut newest: Vec<Manifest> = Vec::new();
        for manifest in (1..=number).flat_map(|each| self.manifests(each)) {
            match newest.iter_mut().find(|earlier| is_same_object(earlier, manifest)) {
                Some(earlier) => *earlier = manifest.clone(),
                None => newest.push(manifest.clone()),
            }
        }
        newest
    }

    /// Whether this step only changes objects of earlier steps, so that applying those again takes it back.
    pub(crate) fn can_revert(&self, number: usize) -> bool {
        let earlier = self.applied_by(number - 1);
        self.only_apply_until(number)
            && self.manifests(number).iter().all(|manifest| earlier.iter().any(|old| is_same_object(old, manifest)))
    }
}

fn is_same_object(first: &Manifest, second: &Manifest) -> bool {
    first.object["kind"] == second.object["kind"]
        && first.name() == second.name()
        && first.namespace() == second.namespace()
}

fn parse_action(verb: &str, operand: &str) -> Result<Action> {
    ensure!(!operand.is_empty(), "{verb} needs a value");
    Ok(match verb {
        "delete" => Action::Delete(operand.to_owned()),
        "advance" => Action::AdvanceClock(coracle_flags::period(operand).map_err(anyhow::Error::msg)?),
        "fail-node" => Action::FailNode(operand.to_owned()),
        "restore-node" => Action::RestoreNode(operand.to_owned()),
        _ => bail!("there is no such file, and {verb:?} is not delete, advance, fail-node or restore-node"),
    })
}

fn read_file(file: &Path) -> Result<Action> {
    let mut manifests = manifest::read_all(&[file])?;
    if let Some(step) = manifests.iter().find(|each| each.is(STEP_API_VERSION, "Step")) {
        ensure!(manifests.len() == 1, "{}: a Step must be alone in its file", step.location);
        let spec = step.object["spec"].as_object().filter(|spec| spec.len() == 1);
        let entry = spec.and_then(|spec| spec.iter().next()).and_then(|(verb, value)| Some((verb, value.as_str()?)));
        let (verb, operand) = entry
            .with_context(|| format!("{}: a Step's spec has one string, such as `advance: 10m`", step.location))?;
        return parse_action(verb, operand).with_context(|| step.location.clone());
    }
    // A step's objects are applied again and deleted by name, so each needs the same name in every run.
    for (index, manifest) in manifests.iter_mut().enumerate().filter(|(_, each)| each.name().is_empty()) {
        let metadata = &mut manifest.object["metadata"];
        metadata["name"] = format!("{}{index:05}", metadata["generateName"].take().as_str().unwrap_or_default()).into();
    }
    Ok(Action::Apply(manifests))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config_map(name: &str, value: &str) -> String {
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {{key: {value}}}\n")
    }

    #[test]
    fn a_folder_gives_its_files_by_name() {
        let dir = tempfile::tempdir().unwrap();
        let advance = "\u{feff}apiVersion: explore.coracle.dev/v1\r\nkind: Step\r\nmetadata: {name: wait}\r\nspec: {advance: 1m}\r\n";
        for (file, text) in
            [("2.yaml", &*config_map("a", "new")), ("1.yaml", &config_map("a", "old")), ("3.yaml", advance)]
        {
            std::fs::write(dir.path().join(file), text).unwrap();
        }
        let steps = Steps::read(&[dir.path().display().to_string(), "fail-node:node01".to_owned()]).unwrap();
        assert_eq!(steps.last(), 5);
        assert!(matches!(steps.get(3).action, Action::AdvanceClock(by) if by.as_secs() == 60));
        assert_eq!(Vec::from_iter(steps.applied_by(4).iter().map(|each| &each.object["data"]["key"])), ["new"]);
        assert_eq!([1, 2, 3].map(|number| steps.can_revert(number)), [false, true, false]);
    }

    #[test]
    fn a_bad_step_is_named() {
        let error = |argument: &str| format!("{:#}", Steps::read(&[argument.to_owned()]).unwrap_err());
        assert!(error("advance:soon").starts_with("the step advance:soon"));
        assert!(error("explode:node01").contains("\"explode\" is not delete"));
        assert!(error("missing.yaml").contains("cannot read missing.yaml"));
    }
}
