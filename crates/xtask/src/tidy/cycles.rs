//! Finds top-level modules of a crate that import each other, directly or through other modules.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, UseTree};

use super::source::{Module, is_test_only};

type Graph = BTreeMap<String, BTreeSet<String>>;

/// Describes each group of modules that forms a cycle.
pub(super) fn check(modules: &[Module]) -> Vec<String> {
    let graph = import_graph(modules);
    let reachable: Graph = graph.keys().map(|module| (module.clone(), reachable_from(&graph, module))).collect();
    let cycle_through = |module: &String| -> Vec<&str> {
        let leads_back = |other: &&String| reachable.get(*other).is_some_and(|onward| onward.contains(module));
        reachable[module].iter().filter(leads_back).map(String::as_str).collect()
    };
    let cycles: BTreeSet<_> = graph.keys().map(cycle_through).filter(|cycle| !cycle.is_empty()).collect();
    cycles.iter().map(|cycle| format!("these modules import each other: {}", cycle.join(", "))).collect()
}

/// For each top-level module, the other top-level modules that it or its children name.
fn import_graph(modules: &[Module]) -> Graph {
    let reexports = root_reexports(modules);
    let mut graph = Graph::new();
    for module in modules {
        let Some(importer) = module.path.first() else { continue };
        let mut collector = PathCollector::default();
        module.items.iter().for_each(|item| collector.visit_item(item));
        let names = collector.paths.iter().filter_map(|path| name_in_root(path, module.path.len()));
        let imported = names.map(|name| reexports.get(name).unwrap_or(name)).filter(|name| *name != importer);
        graph.entry(importer.clone()).or_default().extend(imported.cloned());
    }
    graph
}

/// The top-level module behind each name that the crate root imports. `crate::Name` is an import of that module.
fn root_reexports(modules: &[Module]) -> BTreeMap<String, String> {
    let root_items = modules.iter().filter(|module| module.path.is_empty()).flat_map(|module| &module.items);
    let mut reexports = BTreeMap::new();
    for item in root_items {
        let Item::Use(import) = item else { continue };
        for (path, name) in use_leaves(&import.tree, &[]) {
            let module = path.into_iter().find(|segment| segment != "crate" && segment != "self");
            reexports.extend(module.map(|module| (name, module)));
        }
    }
    reexports
}

/// The name that `path` looks up in the crate root, when it is written in a module `depth` levels down.
fn name_in_root(path: &[String], depth: usize) -> Option<&String> {
    if path.first()? == "crate" {
        return path.get(1);
    }
    let levels_up = path.iter().take_while(|segment| *segment == "super").count();
    path.get(levels_up).filter(|_| levels_up == depth)
}

fn reachable_from(graph: &Graph, start: &String) -> BTreeSet<String> {
    let mut seen = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(module) = pending.pop() {
        pending.extend(graph.get(module).into_iter().flatten().filter(|next| seen.insert((*next).clone())));
    }
    seen
}

/// Each full path in a `use` tree, with the name that it binds.
fn use_leaves(tree: &UseTree, prefix: &[String]) -> Vec<(Vec<String>, String)> {
    let with = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
    match tree {
        UseTree::Path(path) => use_leaves(&path.tree, &with(&path.ident)),
        UseTree::Name(name) => vec![(with(&name.ident), name.ident.to_string())],
        UseTree::Rename(rename) => vec![(with(&rename.ident), rename.rename.to_string())],
        UseTree::Glob(_) => vec![(prefix.to_vec(), "*".to_owned())],
        UseTree::Group(group) => group.items.iter().flat_map(|tree| use_leaves(tree, prefix)).collect(),
    }
}

/// Collects the paths in `use` items, in code, and in the arguments of macros.
#[derive(Default)]
struct PathCollector {
    paths: Vec<Vec<String>>,
}

impl PathCollector {
    /// A macro's arguments are not parsed, so this takes each run of names joined by `::` as a path.
    fn visit_tokens(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 && !path.is_empty() {
                self.paths.push(std::mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(ident) => path.push(ident.to_string()),
                TokenTree::Group(group) => self.visit_tokens(group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
        self.paths.push(path);
    }
}

impl Visit<'_> for PathCollector {
    fn visit_item_use(&mut self, import: &syn::ItemUse) {
        if !is_test_only(&import.attrs) {
            self.paths.extend(use_leaves(&import.tree, &[]).into_iter().map(|(path, _)| path));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        self.visit_tokens(invocation.tokens.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::super::source::parse_crate;
    use super::check;

    #[test]
    fn finds_a_cycle_through_reexports_children_and_macros() {
        let modules = parse_crate(
            "pub use b::Thing;
             mod a { use crate::{Thing, d::Leaf}; }
             mod b { mod inner { fn f() { super::super::c::g() } } }
             mod c { fn g() { vec![Foo { field: crate::a::X }]; } }
             mod d {}",
        );
        assert_eq!(check(&modules), ["these modules import each other: a, b, c"]);
    }

    #[test]
    fn allows_one_way_imports_and_any_import_in_tests() {
        let modules = parse_crate(
            "mod a { use crate::b::X; }
             mod b { mod inner { use super::a; } #[cfg(test)] mod tests { use crate::a::Y; } }",
        );
        assert_eq!(check(&modules), [""; 0]);
    }
}
