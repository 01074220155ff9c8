//! Checks the rules of `docs/architecture.md` that the compiler does not.

mod cycles;
mod layers;
mod source;
mod style;

use anyhow::Result;

use crate::workspace;

/// Prints each broken rule, and fails if there is one.
pub(crate) fn check() -> Result<()> {
    let packages = workspace::packages()?;
    let mut problems = layers::check_direction(&packages);
    problems.extend(layers::check_trees()?);
    for package in &packages {
        let modules = source::read_crate(&package.manifest_path.with_file_name("src"))?;
        let found = cycles::check(&modules).into_iter().chain(style::check(&modules));
        problems.extend(found.map(|problem| format!("{}: {problem}", package.name)));
    }
    for problem in &problems {
        eprintln!("{problem}");
    }
    anyhow::ensure!(problems.is_empty(), "{} rules of docs/architecture.md are broken", problems.len());
    println!("{} crates follow the rules", packages.len());
    Ok(())
}
