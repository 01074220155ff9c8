//! The type checker. It also computes Kubernetes' estimate of an expression's maximum cost.

use std::collections::{BTreeMap, HashMap};

use coracle_api::{Gate, Profile, Version};

use crate::eval::{Requirement, Variable};
use crate::library::{self, CostModel, LIST_COST, MAP_COST, Overload, STRUCT_COST};
use crate::syntax::{Access, Call, Comprehension, Expr, Issue, Literal, Macro, Node, SORT_BY_INPUT, issue};
use crate::type_info::{Entries, Path, Size, TypeInfo};
use crate::types::{self, Parameters, Type};
use crate::{CompileError, Pattern, Program, Shape};

type Checked<T = TypeInfo> = Result<T, Issue>;

/// What only some environments declare.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extensions {
    /// The macro `cel.bind`.
    pub bind: bool,
    /// The types `Object` and `JSONPatch`, and `jsonpatch.escapeKey`.
    pub patch_types: bool,
}

/// Checks a parsed expression, given the declared `variables` and the types of the fields of the variable `variables`.
pub(crate) fn check(
    variables: &BTreeMap<&'static str, Variable>,
    composed: &HashMap<String, Type>,
    extensions: Extensions,
    source: &str,
    mut root: Node,
) -> Checked<Program> {
    let mut checker = Checker {
        variables,
        composed,
        extensions,
        source,
        requirements: Vec::new(),
        schema: variables.values().find_map(|variable| variable.shape.as_deref()),
        locals: Vec::new(),
        used: BTreeMap::new(),
        cost: 0,
        mixed_literals: false,
    };
    let result = checker.node(&mut root)?.ty;
    Ok(Program { root, result, cost: checker.cost, used: checker.used, requirements: checker.requirements })
}

struct Checker<'a> {
    variables: &'a BTreeMap<&'static str, Variable>,
    composed: &'a HashMap<String, Type>,
    extensions: Extensions,
    source: &'a str,
    requirements: Vec<Requirement>,
    /// The schema in which sizes are looked up. `self` and `oldSelf` share it.
    schema: Option<&'a Shape>,
    locals: Vec<(String, TypeInfo)>,
    used: BTreeMap<&'static str, Variable>,
    cost: u64,
    /// Whether a list literal may mix types, which is allowed only in the arguments of `format`.
    mixed_literals: bool,
}

/// The common type and size of the elements of a literal that have been checked so far.
#[derive(Default)]
struct Elements(Option<(Type, Size)>);

impl Elements {
    fn finish(self) -> (Type, Size) {
        self.0.unwrap_or((Type::Unbound, Size::exactly(0)))
    }
}

impl Checker<'_> {
    fn charge(&mut self, cost: u64) {
        self.cost = self.cost.saturating_add(cost);
    }

    /// Records that a new expression has this problem in the profiles for which `is_met` is false.
    fn require(&mut self, is_met: fn(Profile) -> bool, at: usize, problem: String) {
        self.requirements.push(Requirement { is_met, error: CompileError::new(self.source, at, problem) });
    }

    /// Checks a subexpression that does not run exactly once, and returns its cost instead of adding it to the total.
    fn with_separate_cost<T>(&mut self, part: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<(T, u64)> {
        let before = std::mem::take(&mut self.cost);
        let checked = part(self)?;
        Ok((checked, std::mem::replace(&mut self.cost, before)))
    }

    /// Checks a node. It also records the node's type and whether it is constant.
    fn node(&mut self, node: &mut Node) -> Checked {
        let at = node.at;
        let known = crate::with_stack_growth(|| match &mut node.expr {
            Expr::Literal(literal) => {
                node.is_constant = true;
                Ok(literal_type(literal))
            }
            Expr::Name(name) => {
                node.is_constant = self.local(name).is_none() && types::NAMES.contains(&&**name);
                self.name(at, name)
            }
            Expr::Select(operand, field, access) => self.select(at, operand, field, *access),
            Expr::Index(pair, access) => self.index(at, pair, *access),
            Expr::Call(call) => {
                let known = self.call(at, call)?;
                fold_constants(node).or_else(|problem| issue(at, problem))?;
                Ok(known)
            }
            Expr::Logic { terms, .. } => {
                terms.iter_mut().try_for_each(|term| self.condition(term)).map(|()| TypeInfo::of(Type::BOOL))
            }
            Expr::Conditional(parts) => self.conditional(at, parts),
            Expr::List(items) => {
                let known = self.list(items)?;
                node.is_constant = items.iter().all(|(item, _)| item.is_constant);
                Ok(known)
            }
            Expr::Map(entries) => {
                let known = self.map(entries)?;
                node.is_constant = entries.iter().flat_map(|(pair, _)| pair).all(|part| part.is_constant);
                Ok(known)
            }
            Expr::Struct(name, fields) => self.structure(at, name, fields),
            Expr::Comprehension(comprehension) => self.comprehension(at, comprehension),
        })?;
        node.kind = known.ty.name();
        Ok(known)
    }

    fn check_and_size(&mut self, node: &mut Node) -> Checked {
        let mut known = self.node(node)?;
        known.resolve_size(self.schema);
        Ok(known)
    }

    fn condition(&mut self, node: &mut Node) -> Checked<()> {
        let found = self.node(node)?.ty;
        if found.join(&Type::BOOL).is_some() { Ok(()) } else { mismatch(node.at, "bool", &found) }
    }

    fn local(&self, name: &str) -> Option<&TypeInfo> {
        self.locals.iter().rev().find(|(bound, _)| bound == name).map(|(_, known)| known)
    }

    fn name(&mut self, at: usize, name: &str) -> Checked {
        self.charge(1);
        let ty = if let Some(known) = self.local(name) {
            return Ok(known.clone());
        } else if let Some((name, variable)) = self.variables.get_key_value(name) {
            self.used.entry(name).or_insert_with(|| variable.clone()).ty.clone()
        } else if let Some(name) = types::NAMES.into_iter().find(|item| *item == name) {
            Type::generic("type", vec![Type::Simple(name)])
        } else {
            return issue(at, format!("undeclared reference to '{name}'"));
        };
        Ok(TypeInfo { path: Path::default().append(name), ..TypeInfo::of(ty) })
    }

    fn select(&mut self, at: usize, operand: &mut Node, field: &str, access: Access) -> Checked {
        let undefined = || Issue { at, problem: format!("undefined field '{field}'") };
        if matches!(&operand.expr, Expr::Name(name) if name == "variables" && self.local(name).is_none()) {
            let ty = self.composed.get(field).ok_or_else(undefined)?.clone();
            return Ok(TypeInfo::of(accessed(ty, access, false)));
        }
        let operand = self.node(operand)?;
        let inner = operand.ty.optional_inner();
        let selected = match inner.unwrap_or(&operand.ty) {
            Type::Object(shape) => {
                if field == "allowMultipleAllocations" && self.variables.contains_key("device") {
                    self.require(|profile| profile.has(Gate::DRAConsumableCapacity), at, undefined().problem);
                }
                Type::of_shape(&shape.field(field).ok_or_else(undefined)?.1)
            }
            Type::Struct(name) => Type::of_struct_field(name, field).ok_or_else(undefined)?,
            Type::Any => Type::Dyn,
            ty => match ty.entry().filter(|_| !ty.is("list")) {
                Some((_, value)) => value,
                None => return issue(at, format!("type '{ty}' does not support field selection")),
            },
        };
        let (cost, path) = match access {
            Access::Plain => (operand.ty.is("object") || operand.ty.is("map"), operand.path.append(field)),
            Access::Optional => (true, Path::default()),
            Access::Test => (false, Path::default()),
        };
        self.charge(cost.into());
        Ok(TypeInfo { path, ..TypeInfo::of(accessed(selected, access, inner.is_some())) })
    }

    fn index(&mut self, at: usize, [operand, key]: &mut [Node; 2], access: Access) -> Checked {
        let arguments = [self.check_and_size(operand)?, self.check_and_size(key)?];
        let name = if access == Access::Optional { "_[?_]" } else { "_[_]" };
        let (_, ty) = resolve_overloads(at, name, library::overloads_of(name), &arguments)?;
        let [operand, _] = arguments;
        let mut known = TypeInfo::of(ty);
        if access == Access::Plain && operand.ty.optional_inner().is_none() {
            known.size = operand.entries.map(|entries| entries.value);
            known.path = operand.path.append(Path::ELEMENT);
        }
        known.resolve_size(self.schema);
        self.charge(1);
        Ok(known)
    }

    fn conditional(&mut self, at: usize, [condition, then, otherwise]: &mut [Node; 3]) -> Checked {
        self.condition(condition)?;
        let (mut then, then_cost) = self.with_separate_cost(|checker| checker.check_and_size(then))?;
        let (mut otherwise, otherwise_cost) = self.with_separate_cost(|checker| checker.node(otherwise))?;
        self.charge(then_cost.max(otherwise_cost));
        let Some(ty) = then.ty.join(&otherwise.ty) else {
            return no_overload(at, "_?_:_", &[TypeInfo::of(Type::BOOL), then, otherwise]);
        };
        let size = then.resolve_size(self.schema).union(otherwise.resolve_size(self.schema));
        Ok(TypeInfo { entries: then.union_of_entries(&otherwise), ..TypeInfo::sized(ty, size) })
    }

    fn list(&mut self, items: &mut [(Node, Access)]) -> Checked {
        self.charge(LIST_COST);
        let mut all = Elements::default();
        items.iter_mut().try_for_each(|(item, access)| self.element(&mut all, item, *access))?;
        let (ty, size) = all.finish();
        let known = TypeInfo::sized(Type::generic("list", vec![ty]), Size::exactly(items.len()));
        Ok(TypeInfo { entries: Some(Entries::of_list(size)), ..known })
    }

    fn map(&mut self, entries: &mut [([Node; 2], Access)]) -> Checked {
        self.charge(MAP_COST);
        let mut keys = Elements::default();
        let mut values = Elements::default();
        for ([key, value], access) in entries.iter_mut() {
            self.element(&mut keys, key, Access::Plain)?;
            self.element(&mut values, value, *access)?;
        }
        let (key_type, key) = keys.finish();
        let (value_type, value) = values.finish();
        let known = TypeInfo::sized(Type::generic("map", vec![key_type, value_type]), Size::exactly(entries.len()));
        Ok(TypeInfo { entries: Some(Entries { is_list: false, key, value }), ..known })
    }

    fn structure(&mut self, at: usize, name: &str, fields: &mut [(String, Node, Access)]) -> Checked {
        if !self.extensions.patch_types || (name != types::JSON_PATCH && name.split('.').next() != Some("Object")) {
            return issue(at, format!("undeclared reference to '{name}'"));
        }
        self.charge(STRUCT_COST);
        for (field, value, access) in fields {
            let Some(wanted) = Type::of_struct_field(name, field) else {
                return issue(value.at, format!("undefined field '{field}'"));
            };
            let wanted = accessed(wanted, *access, false);
            let found = self.node(value)?.ty;
            if wanted.join(&found).is_none() {
                return mismatch(value.at, &wanted.to_string(), &found);
            }
        }
        Ok(TypeInfo::of(Type::Struct(name.into())))
    }

    fn element(&mut self, all: &mut Elements, node: &mut Node, access: Access) -> Checked<()> {
        let mut element = self.node(node)?;
        let size = element.resolve_size(self.schema);
        let ty = match element.ty {
            ty if access == Access::Plain || (self.mixed_literals && ty.is("dyn")) => ty,
            ty => ty.optional_inner().cloned().map_or_else(|| mismatch(node.at, "optional", &ty), Ok)?,
        };
        all.0 = Some(match all.0.take() {
            None => (ty, size),
            Some((before, sizes)) if self.mixed_literals || before.is_same_as(&ty) => {
                (before.join(&ty).unwrap_or(Type::Dyn), sizes.union(size))
            }
            Some((before, _)) => return mismatch(node.at, &before.to_string(), &ty),
        });
        Ok(())
    }

    fn call(&mut self, at: usize, call: &mut Call) -> Checked {
        let undeclared = || format!("undeclared reference to '{}'", call.name.trim_start_matches('@'));
        if library::overloads_of(&call.name).is_empty()
            || (call.name == library::ESCAPE_KEY && !self.extensions.patch_types)
        {
            return issue(at, undeclared());
        }
        // Kubernetes 1.34 has this library, but new expressions may use it only one release later.
        if library::is_list_extension(&call.name) {
            self.require(|profile| profile.is_at_least(Version::V1_35), at, undeclared());
        }
        let outer = self.mixed_literals;
        self.mixed_literals |= call.name == "format";
        // The receiver's size is looked up after the arguments', as in cel-go. The order affects the estimate: see
        // `Path`.
        let (receiver, others) = call.arguments.split_at_mut(call.is_method.into());
        let mut arguments =
            others.iter_mut().chain(receiver).map(|item| self.check_and_size(item)).collect::<Checked<Vec<_>>>()?;
        arguments.rotate_right(call.is_method.into());
        self.mixed_literals = outer;

        let (overloads, ty) = resolve_overloads(at, &call.name, call.overloads.iter().copied(), &arguments)?;
        let item_size = arguments.first().map(|first| first.path.item_size(self.schema));
        let literal = |index: usize| match call.arguments.get(index).map(|argument| &argument.expr) {
            Some(Expr::Literal(Literal::Int(literal))) => Some(*literal),
            _ => None,
        };
        let literals = [0, 1, 2].map(literal);
        let mut result = TypeInfo::of(ty);
        let mut cost = 0;
        for overload in &overloads {
            let (own_cost, size) = overload.cost_model.estimate(&arguments, item_size, literals);
            cost = cost.max(own_cost);
            result.size = result.size.into_iter().chain(size).reduce(|a, b| a.union(b));
            match (overload.cost_model, &arguments[..]) {
                (CostModel::Dyn, [only]) => result.entries = only.entries,
                (CostModel::Append, [left, right]) => result.entries = left.union_of_entries(right),
                _ => {}
            }
        }
        self.charge(cost);
        if let [only] = overloads[..] {
            call.resolved = Some(only);
        }
        check_literal_arguments(call).or_else(|problem| issue(at, problem))?;
        Ok(result)
    }

    /// Checks a macro. Kubernetes expands it to a loop over an accumulator, and the costs here are those of that
    /// expansion.
    fn comprehension(&mut self, at: usize, comprehension: &mut Comprehension) -> Checked {
        if comprehension.macro_kind == Macro::Bind {
            return self.bind(at, comprehension);
        }
        if comprehension.macro_kind.is_over_optional() {
            return self.map_optional(at, comprehension);
        }
        let mut range = self.node(&mut comprehension.range)?;
        let Some(variables) = comprehension_variables(&range, comprehension.variables.len()) else {
            return not_a_range(at, &range.ty);
        };
        let first = variables[0].clone();
        let (mut body, body_cost) = self.body(comprehension, variables)?;
        let list = |mut item: TypeInfo| {
            let entries = Entries::of_list(Size::up_to(item.resolve_size(self.schema).max));
            TypeInfo { entries: Some(entries), ..TypeInfo::of(Type::generic("list", vec![item.ty])) }
        };
        let (once, per_element, mut result) = match comprehension.macro_kind {
            Macro::All => (1, 3, body),
            Macro::Exists => (1, 4, body),
            Macro::ExistsOne => (2, 2, body),
            Macro::Filter => (LIST_COST + 1, LIST_COST + 3, list(first)),
            Macro::ToList => (LIST_COST + 1, LIST_COST + 2, list(body)),
            Macro::ToMap => (MAP_COST + 1, 3, TypeInfo::of(Type::generic("map", vec![first.ty, body.ty]))),
            Macro::ToEntries | Macro::OptMap | Macro::OptFlatMap | Macro::Bind => {
                let empty = Type::generic("map", vec![Type::Unbound, Type::Unbound]);
                if body.ty.is("dyn") {
                    body.ty = Type::Unbound;
                }
                let Some(ty) = empty.join(&body.ty) else { return mismatch(comprehension.body.at, "map", &body.ty) };
                (MAP_COST + 1, 2, TypeInfo::of(ty))
            }
        };
        let count = range.resolve_size(self.schema);
        if !result.ty.is("bool") {
            result.size = Some(count);
        }
        self.charge(body_cost.saturating_add(per_element).saturating_mul(count.max).saturating_add(once));
        Ok(result)
    }

    fn bind(&mut self, at: usize, comprehension: &mut Comprehension) -> Checked {
        if !self.extensions.bind && comprehension.variables != [SORT_BY_INPUT] {
            return issue(at, "undeclared reference to 'cel'");
        }
        let value = self.check_and_size(&mut comprehension.range)?;
        let (body, body_cost) = self.body(comprehension, vec![value])?;
        self.charge(body_cost.saturating_add(LIST_COST));
        Ok(body)
    }

    /// Checks `optMap` or `optFlatMap`. Their expansion has the target twice, for `hasValue()` and for `value()`, so it
    /// costs double.
    fn map_optional(&mut self, at: usize, comprehension: &mut Comprehension) -> Checked {
        let (target, target_cost) = self.with_separate_cost(|checker| checker.node(&mut comprehension.range))?;
        let inner = match target.ty {
            Type::Dyn | Type::Unbound => Type::Unbound,
            ty => ty.optional_inner().cloned().map_or_else(|| not_a_range(at, &ty), Ok)?,
        };
        let (body, body_cost) = self.body(comprehension, vec![TypeInfo::of(inner)])?;
        let wraps = comprehension.macro_kind == Macro::OptMap;
        let Some(ty) = (if wraps { Some(body.ty.clone().optional()) } else { body.ty.join(&Type::Unbound.optional()) })
        else {
            return mismatch(comprehension.body.at, "optional", &body.ty);
        };
        self.charge(target_cost.saturating_mul(2).saturating_add(body_cost));
        self.charge(LIST_COST + 2 + u64::from(wraps));
        Ok(TypeInfo::of(ty))
    }

    /// Checks the filter and the body with the variables in scope. Returns the body's type and the cost for one
    /// element.
    fn body(&mut self, comprehension: &mut Comprehension, variables: Vec<TypeInfo>) -> Checked<(TypeInfo, u64)> {
        let outer = self.locals.len();
        self.locals.extend(comprehension.variables.iter().cloned().zip(variables));
        let checked = self.with_separate_cost(|checker| {
            comprehension.filter.iter_mut().try_for_each(|filter| checker.condition(filter))?;
            match comprehension.macro_kind {
                Macro::All | Macro::Exists | Macro::ExistsOne | Macro::Filter => {
                    checker.condition(&mut comprehension.body).map(|()| TypeInfo::of(Type::BOOL))
                }
                _ => checker.node(&mut comprehension.body),
            }
        });
        self.locals.truncate(outer);
        checked
    }
}

fn accessed(value: Type, access: Access, through_optional: bool) -> Type {
    match access {
        Access::Test => Type::BOOL,
        Access::Plain if !through_optional => value,
        _ => value.optional(),
    }
}

fn mismatch<T>(at: usize, expected: &str, found: &Type) -> Checked<T> {
    issue(at, format!("expected type '{expected}' but found '{found}'"))
}

fn literal_type(literal: &Literal) -> TypeInfo {
    let (name, size) = match literal {
        Literal::Null => ("null", 1),
        Literal::Bool(_) => ("bool", 1),
        Literal::Int(_) => ("int", 1),
        Literal::Uint(_) => ("uint", 1),
        Literal::Double(_) => ("double", 1),
        Literal::String(text) => ("string", text.chars().count()),
        Literal::Bytes(bytes) => ("bytes", bytes.len()),
    };
    TypeInfo::sized(Type::Simple(name), Size::exactly(size))
}

const CONVERSIONS: [&str; 10] =
    ["bool", "bytes", "double", "duration", "dyn", "int", "string", "timestamp", "type", "uint"];

/// Returns the overloads that accept these arguments, and the type of the result.
fn resolve_overloads(
    at: usize,
    name: &str,
    candidates: impl IntoIterator<Item = &'static Overload>,
    arguments: &[TypeInfo],
) -> Checked<(Vec<&'static Overload>, Type)> {
    let mut overloads = Vec::new();
    let mut result = None::<Type>;
    for overload in candidates {
        let mut found = Parameters::default();
        if !overload.parameters.iter().zip(arguments).all(|(wanted, given)| wanted.accepts(&given.ty, &mut found)) {
            continue;
        }
        let own = overload.result.substitute(&found);
        result =
            Some(if result.is_none_or(|other| other.is_same_as(&own) && !own.has_unbound()) { own } else { Type::Dyn });
        overloads.push(overload);
        // In cel-go the first matching overload binds the unbound type, after which no other overload matches.
        if arguments.iter().any(|argument| argument.ty.has_unbound()) {
            break;
        }
    }
    result.map_or_else(|| no_overload(at, name, arguments), |result| Ok((overloads, result)))
}

/// Rejects a literal regular expression or format string that would make the call fail on every evaluation.
fn check_literal_arguments(call: &mut Call) -> Result<(), String> {
    match (&*call.name, &call.arguments[..]) {
        ("matches" | "find" | "findAll", [_, source, ..]) => {
            let pattern = source.text().map(Pattern::new).transpose();
            call.pattern = pattern.map_err(|problem| format!("invalid {} argument: {problem}", call.name))?;
        }
        ("format", [template, Node { expr: Expr::List(values), .. }]) => {
            if let Some(template) = template.text() {
                let types: Vec<_> = values.iter().map(|(value, _)| types_within(value)).collect();
                library::check_format(template, &types)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Folds constants as Kubernetes does at compile time: it evaluates conversions of constants, and turns `in` on a
/// constant list into a set lookup. Neither has a cost at run time.
fn fold_constants(node: &mut Node) -> Result<(), String> {
    let Expr::Call(call) = &mut node.expr else { return Ok(()) };
    match &call.arguments[..] {
        [only] if only.is_constant && CONVERSIONS.contains(&&*call.name) => {
            let name = call.name.clone();
            node.is_constant = true;
            crate::eval::check_constant(node).map_err(|problem| format!("invalid {name} argument: {problem}"))?;
        }
        [_, Node { expr: Expr::List(items), is_constant: true, .. }] if call.name == "@in" => {
            let is_key = |item: &Node| ["bool", "double", "int", "string", "uint"].contains(&item.kind);
            call.is_free = items.iter().all(|(item, _)| is_key(item));
            if items.is_empty() {
                node.expr = Expr::Literal(Literal::Bool(false));
                node.is_constant = true;
            }
        }
        _ => {}
    }
    Ok(())
}

fn no_overload<T>(at: usize, name: &str, arguments: &[TypeInfo]) -> Checked<T> {
    let types: Vec<String> = arguments.iter().map(|argument| argument.ty.to_string()).collect();
    issue(at, format!("found no matching overload for '{name}' applied to '({})'", types.join(", ")))
}

/// Returns the types of a comprehension's variables. Two variables are the index or key and the value. A single one is
/// a list's item or a map's key.
fn comprehension_variables(range: &TypeInfo, count: usize) -> Option<Vec<TypeInfo>> {
    let (key_type, value_type) = range.ty.entry()?;
    let is_list = range.entries.map_or(range.ty.is("list"), |entries| entries.is_list);
    let variable = |ty, step, bound_size| TypeInfo { path: range.path.append(step), bound_size, ..TypeInfo::of(ty) };
    let key_size = range.entries.map(|entries| entries.key);
    let value_size = range.entries.map(|entries| entries.value);
    Some(match count {
        2 => vec![variable(key_type, Path::KEY, key_size), variable(value_type, Path::ELEMENT, value_size)],
        _ if is_list => vec![variable(value_type, Path::ELEMENT, value_size)],
        _ => vec![variable(key_type, Path::KEY, key_size)],
    })
}

fn not_a_range<T>(at: usize, ty: &Type) -> Checked<T> {
    issue(at, format!("expression of type '{ty}' cannot be the range of this macro"))
}

/// Returns the type names of a checked node and, if it is a list or map literal, of everything nested in it.
fn types_within(root: &Node) -> Vec<&'static str> {
    let mut names = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        names.push(node.kind);
        match &node.expr {
            Expr::List(items) => pending.extend(items.iter().map(|(item, _)| item)),
            Expr::Map(entries) => pending.extend(entries.iter().flat_map(|(pair, _)| pair)),
            _ => {}
        }
    }
    names
}
