//! Parses a crate's source into its modules.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use syn::{Attribute, Item};

/// One module, whether it has a file of its own or not.
pub(super) struct Module {
    /// The path from the crate root, which itself has an empty path.
    pub(super) path: Vec<String>,
    /// The module's items, without its child modules.
    pub(super) items: Vec<Item>,
}

impl Module {
    /// The module's path as Rust writes it, such as `crate::verbs::create`.
    pub(super) fn name(&self) -> String {
        self.path.iter().fold("crate".to_owned(), |name, segment| format!("{name}::{segment}"))
    }
}

/// Reads the library in `src`, or else the program. Modules under `#[cfg(test)]` are left out.
pub(super) fn read_crate(src: &Path) -> Result<Vec<Module>> {
    let library = src.join("lib.rs");
    let root = if library.exists() { library } else { src.join("main.rs") };
    flatten(src, Vec::new(), parse_file(&root)?)
}

/// Whether an item with these attributes is compiled only for tests.
pub(super) fn is_test_only(attributes: &[Attribute]) -> bool {
    let is_cfg_test = |list: &syn::MetaList| list.path.is_ident("cfg") && list.tokens.to_string() == "test";
    attributes.iter().any(|attribute| attribute.meta.require_list().is_ok_and(is_cfg_test))
}

fn parse_file(file: &Path) -> Result<Vec<Item>> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(syn::parse_file(&text).with_context(|| format!("cannot parse {}", file.display()))?.items)
}

fn flatten(src: &Path, path: Vec<String>, items: Vec<Item>) -> Result<Vec<Module>> {
    let mut modules = Vec::new();
    let mut own_items = Vec::new();
    for item in items {
        match item {
            Item::Mod(child) if is_test_only(&child.attrs) => {}
            Item::Mod(child) => {
                let child_path = [path.clone(), vec![child.ident.to_string()]].concat();
                let child_items = match child.content {
                    Some((_, inline)) => inline,
                    None => parse_file(&src.join(child_path.join("/")).with_extension("rs"))?,
                };
                modules.extend(flatten(src, child_path, child_items)?);
            }
            other => own_items.push(other),
        }
    }
    modules.push(Module { path, items: own_items });
    Ok(modules)
}

/// The modules of a crate that is written as one text.
#[cfg(test)]
pub(super) fn parse_crate(text: &str) -> Vec<Module> {
    flatten(Path::new(""), Vec::new(), syn::parse_file(text).unwrap().items).unwrap()
}
