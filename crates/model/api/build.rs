//! Generates `Version`, `Gate` and the state of each gate in each version, so that nothing is parsed at start-up.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

const RELEASES: &str = "releases.txt";
const GATES: &str = "feature-gates.tsv";

/// Returns the expression for a cell such as `beta on locked requires=A,B`.
fn spec(cell: &str) -> String {
    let words: Vec<&str> = cell.split(' ').collect();
    let stage = match words[0] {
        "-" => return "None".to_owned(),
        "alpha" => "Alpha",
        "beta" => "Beta",
        _ => "Other",
    };
    let requires = words.iter().filter_map(|word| word.strip_prefix("requires=")).flat_map(|all| all.split(','));
    let requires: Vec<String> = requires.map(|name| format!("Gate::{name}")).collect();
    let locked = words.contains(&"locked");
    format!("Some(Spec {{ stage: Stage::{stage}, locked: {locked}, requires: &[{}] }})", requires.join(", "))
}

/// Returns the default of each gate in one version, as a bit set. A gate that has been removed keeps its last default.
fn defaults(rows: &[Vec<&str>], version: usize) -> Vec<u64> {
    let mut words = vec![0; rows.len().div_ceil(64)];
    for (index, row) in rows.iter().enumerate() {
        let last = row[1..=version + 1].iter().rfind(|cell| **cell != "-");
        words[index / 64] |= u64::from(last.is_some_and(|cell| cell.contains(" on"))) << (index % 64);
    }
    words
}

fn main() -> Result<(), Box<dyn Error>> {
    let releases = fs::read_to_string(RELEASES)?;
    let releases: Vec<&str> = releases.lines().collect();
    let minors = releases.iter().filter_map(|release| release.split('.').nth(1));
    let minors = minors.map(str::parse).collect::<Result<Vec<u32>, _>>()?;
    let versions: Vec<String> = minors.iter().map(|minor| format!("V1_{minor}")).collect();
    let gates = fs::read_to_string(GATES)?;
    let rows: Vec<Vec<&str>> = gates.lines().skip(1).map(|line| line.split('\t').collect()).collect();
    let names: Vec<&str> = rows.iter().map(|row| row[0]).collect();
    let specs = rows.iter().map(|row| row[1..].iter().map(|cell| spec(cell)).collect::<Vec<_>>().join(", "));
    let defaults: Vec<Vec<u64>> = (0..versions.len()).map(|version| defaults(&rows, version)).collect();
    let code = format!(
        "/// A minor version of Kubernetes.
         #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
         pub enum Version {{ {version_variants} }}
         /// A feature gate of any version, under its name in Kubernetes.
         #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
         pub enum Gate {{ {gate_variants} }}
         type GateSet = [u64; {words}];
         const VERSIONS: &[Version] = &[Version::{all_versions}];
         const RELEASES: &[&str] = &{releases:?};
         const MINORS: &[u32] = &{minors:?};
         const DEFAULTS: &[GateSet] = &{defaults:?};
         static GATES: &[Gate] = &[Gate::{all_gates}];
         static NAMES: &[&str] = &{names:?};
         static SPECS: &[[Option<Spec>; {count}]] = &[[{specs}]];",
        version_variants = versions.join(", "),
        gate_variants = names.join(", "),
        words = defaults[0].len(),
        all_versions = versions.join(", Version::"),
        all_gates = names.join(", Gate::"),
        count = versions.len(),
        specs = specs.collect::<Vec<_>>().join("], ["),
    );
    fs::write(Path::new(&env::var("OUT_DIR")?).join("profile.rs"), code)?;
    println!("cargo::rerun-if-changed={RELEASES}\ncargo::rerun-if-changed={GATES}");
    Ok(())
}
