//! Parses Go's regular expression syntax, and enforces Go's limits.

use std::sync::Arc;

use regex_syntax::hir::ClassUnicode;

use super::class::{Class, range};

/// The maximum count of a repetition, which also limits the product of nested counts.
const MAX_REPEAT: u32 = 1000;
const MAX_HEIGHT: u16 = 1000;
/// Go allows 128 MiB for instructions of 40 bytes, and as much again for ranges of 8 bytes.
const MAX_INSTRUCTIONS: u64 = (128 << 20) / 40;
const MAX_RANGES: usize = (128 << 20) / 8;

type Parsed<T> = Result<T, String>;

pub(super) struct Node {
    pub kind: Kind,
    /// The number of instructions, as Go counts them.
    pub size: u32,
    height: u16,
    /// The largest product of nested repetition counts within this node.
    repeats: u16,
}

pub(super) enum Kind {
    Test(Test),
    Concat(Vec<Node>),
    Alternate(Vec<Node>),
    Repeat { node: Box<Node>, min: u32, max: Option<u32>, greedy: bool },
}

/// A test of the next character, or an assertion about the current position.
#[derive(Clone)]
pub(super) enum Test {
    CodePoint(u32),
    Class(Arc<Class>),
    TextStart,
    TextEnd,
    LineStart,
    LineEnd,
    WordBoundary(bool),
}

impl Node {
    fn leaf(test: Test) -> Self {
        Self { kind: Kind::Test(test), size: 1, height: 1, repeats: 1 }
    }

    fn checked(kind: Kind, size: u64, height: u16, repeats: u32) -> Parsed<Self> {
        if size > MAX_INSTRUCTIONS {
            Err("expression too large".to_owned())
        } else if height > MAX_HEIGHT {
            Err("expression nests too deeply".to_owned())
        } else if repeats > MAX_REPEAT {
            Err(format!("invalid repeat count: nested counts multiply to more than {MAX_REPEAT}"))
        } else {
            Ok(Self { kind, size: size.max(1) as u32, height, repeats: repeats as u16 })
        }
    }

    /// Builds a concatenation or an alternation, which needs `joints` instructions besides those of its parts.
    fn joined(mut parts: Vec<Self>, joints: usize, kind: fn(Vec<Self>) -> Kind) -> Parsed<Self> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let size = parts.iter().map(|part| u64::from(part.size)).sum::<u64>() + joints as u64;
        let height = parts.iter().map(|part| part.height).max().unwrap_or(0) + 1;
        let repeats = parts.iter().map(|part| part.repeats).max().unwrap_or(1);
        Self::checked(kind(parts), size, height, repeats.into())
    }

    fn repeated(self, min: u32, max: Option<u32>, greedy: bool) -> Parsed<Self> {
        let own = u64::from(self.size);
        let size = match max {
            Some(max) => u64::from(max) * own + u64::from(max - min),
            None if min == 0 => own + 2,
            None => u64::from(min) * own + 1,
        };
        let repeats = if max == Some(0) { 1 } else { u32::from(self.repeats) * max.unwrap_or(min).max(1) };
        let height = self.height + 1;
        Self::checked(Kind::Repeat { node: self.into(), min, max, greedy }, size, height, repeats)
    }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    fold_case: bool,
    multi_line: bool,
    dot_takes_newline: bool,
    ungreedy: bool,
}

/// A parenthesised group that is being parsed, or the whole pattern.
#[derive(Default)]
struct Group {
    alternatives: Vec<Node>,
    sequence: Vec<Node>,
    captures: bool,
    flags: Flags,
}

impl Group {
    fn end_alternative(&mut self) -> Parsed<()> {
        self.alternatives.push(Node::joined(std::mem::take(&mut self.sequence), 0, Kind::Concat)?);
        Ok(())
    }

    fn finish(mut self) -> Parsed<Node> {
        self.end_alternative()?;
        let splits = self.alternatives.len() - 1;
        let node = Node::joined(self.alternatives, splits, Kind::Alternate)?;
        // Captures are never read, but Go counts them towards the limits.
        let capture = u16::from(self.captures);
        Node::checked(
            node.kind,
            u64::from(node.size) + u64::from(2 * capture),
            node.height + capture,
            node.repeats.into(),
        )
    }
}

struct Parser<'a> {
    rest: &'a str,
    group: Group,
    outer: Vec<Group>,
    ranges: usize,
    /// Whether a `:]` may still follow. Searching for one at every `[:` would take quadratic time.
    may_close_posix_class: bool,
}

pub(super) fn parse(source: &str) -> Parsed<Node> {
    let mut parser =
        Parser { rest: source, group: Group::default(), outer: Vec::new(), ranges: 0, may_close_posix_class: true };
    let mut follows_repeat = false;
    while !parser.rest.is_empty() {
        let before = parser.rest;
        follows_repeat = parser.step(follows_repeat).map_err(|problem| {
            let read = &before[..before.len() - parser.rest.len()];
            format!("{problem}: `{read:.40}`")
        })?;
    }
    if parser.outer.is_empty() { parser.group.finish() } else { Err("missing closing )".to_owned()) }
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let first = characters.next();
        self.rest = characters.as_str();
        first
    }

    fn accept(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Consumes the text up to and including `end`, and returns the part before `end`.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(before)
    }

    /// Parses one item or operator, and returns whether it was a repetition.
    fn step(&mut self, follows_repeat: bool) -> Parsed<bool> {
        if let Some((min, max)) = self.repeat_counts() {
            let greedy = self.accept("?") == self.group.flags.ungreedy;
            if max.unwrap_or(min) > MAX_REPEAT || max.is_some_and(|max| max < min) {
                return Err("invalid repeat count".to_owned());
            } else if follows_repeat {
                return Err("invalid nested repetition operator".to_owned());
            }
            let operand = self.group.sequence.pop().ok_or("missing argument to repetition operator")?;
            self.group.sequence.push(operand.repeated(min, max, greedy)?);
            return Ok(true);
        }
        if self.accept("(") {
            self.open_group()?;
        } else if self.accept(")") {
            let outer = self.outer.pop().ok_or("unexpected )")?;
            let node = std::mem::replace(&mut self.group, outer).finish()?;
            self.group.sequence.push(node);
        } else if self.accept("|") {
            self.group.end_alternative()?;
        } else if self.accept(r"\Q") {
            let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
            let flags = self.group.flags;
            self.group.sequence.extend(quoted.chars().map(|character| Node::leaf(literal(character.into(), flags))));
        } else {
            let test = self.test()?;
            self.group.sequence.push(Node::leaf(test));
        }
        Ok(false)
    }

    /// Parses a repetition operator. A brace that does not start well-formed counts is a literal.
    fn repeat_counts(&mut self) -> Option<(u32, Option<u32>)> {
        if let Some((_, counts)) =
            [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))].into_iter().find(|(sign, _)| self.accept(sign))
        {
            return Some(counts);
        }
        let inside = self.rest.strip_prefix('{')?;
        let (counts, rest) = inside.split_at(inside.find(|c: char| !c.is_ascii_digit() && c != ',')?);
        let count = |digits: &str| {
            let is_number = digits == "0" || (digits.starts_with(|c| c != '0') && !digits.contains(','));
            is_number.then(|| digits.parse().unwrap_or(u32::MAX))
        };
        let counts = match counts.split_once(',') {
            None => (count(counts)?, count(counts)),
            Some((min, "")) => (count(min)?, None),
            Some((min, max)) => (count(min)?, Some(count(max)?)),
        };
        self.rest = rest.strip_prefix('}')?;
        Some(counts)
    }

    /// Parses what follows an opening parenthesis. `(?i)` opens no group, but sets flags until the end of the current
    /// one.
    fn open_group(&mut self) -> Parsed<()> {
        let mut group = Group { captures: true, flags: self.group.flags, ..Group::default() };
        if self.accept("?P<") || self.accept("?<") {
            let is_name =
                |name: &&str| !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
            self.until(">").filter(is_name).ok_or("invalid named capture")?;
        } else if self.accept("?") {
            group.captures = false;
            let mut turns_on = true;
            let mut previous = None;
            loop {
                let letter = self.next();
                match letter {
                    Some('i') => group.flags.fold_case = turns_on,
                    Some('m') => group.flags.multi_line = turns_on,
                    Some('s') => group.flags.dot_takes_newline = turns_on,
                    Some('U') => group.flags.ungreedy = turns_on,
                    Some('-') if turns_on => turns_on = false,
                    Some(':') if previous != Some('-') => break,
                    Some(')') if previous != Some('-') => {
                        self.group.flags = group.flags;
                        return Ok(());
                    }
                    _ => return Err("invalid or unsupported Perl syntax".to_owned()),
                }
                previous = letter;
            }
        }
        self.outer.push(std::mem::replace(&mut self.group, group));
        Ok(())
    }

    fn test(&mut self) -> Parsed<Test> {
        let flags = self.group.flags;
        let positions = [
            ("^", if flags.multi_line { Test::LineStart } else { Test::TextStart }),
            ("$", if flags.multi_line { Test::LineEnd } else { Test::TextEnd }),
            (r"\A", Test::TextStart),
            (r"\z", Test::TextEnd),
            (r"\b", Test::WordBoundary(true)),
            (r"\B", Test::WordBoundary(false)),
        ];
        Ok(if let Some((_, test)) = positions.into_iter().find(|(sign, _)| self.accept(sign)) {
            test
        } else if self.accept(".") {
            Test::Class(Class::dot(flags.dot_takes_newline))
        } else if self.accept("[") {
            Test::Class(self.bracketed_class()?)
        } else if let Some(class) = self.escaped_class()? {
            Test::Class(class)
        } else {
            literal(self.code_point()?, flags)
        })
    }

    fn bracketed_class(&mut self) -> Parsed<Arc<Class>> {
        let negated = self.accept("^");
        let mut written = Vec::new();
        let mut named = Vec::new();
        let mut is_first = true;
        while std::mem::take(&mut is_first) || !self.accept("]") {
            if let Some(class) = self.posix_class()? {
                named.extend(class.ranges());
            } else if let Some(class) = self.escaped_class()? {
                named.extend(class.ranges());
            } else {
                let first = self.code_point()?;
                let is_range = !self.rest.starts_with("-]") && self.accept("-");
                let last = if is_range { self.code_point()? } else { first };
                if last < first {
                    return Err("invalid character class range".to_owned());
                }
                written.extend(range(first, last));
            }
        }
        // The named classes are already case-folded, each before its own negation, so only the literal ranges are
        // folded here.
        named.extend(Class::new(ClassUnicode::new(written), self.group.flags.fold_case, false).ranges());
        Ok(Class::new(ClassUnicode::new(named), false, negated))
    }

    fn posix_class(&mut self) -> Parsed<Option<Arc<Class>>> {
        let Some(inside) = self.rest.strip_prefix("[:").filter(|_| self.may_close_posix_class) else { return Ok(None) };
        let Some((name, rest)) = inside.split_once(":]") else {
            self.may_close_posix_class = false;
            return Ok(None);
        };
        self.rest = rest;
        let class =
            Class::posix(name.strip_prefix('^').unwrap_or(name), self.group.flags.fold_case, name.starts_with('^'));
        self.counted(class)
    }

    fn escaped_class(&mut self) -> Parsed<Option<Arc<Class>>> {
        let fold = self.group.flags.fold_case;
        let letter = self.rest.strip_prefix('\\').and_then(|rest| rest.chars().next());
        let Some(letter) = letter.filter(|letter| "dDsSwWpP".contains(*letter)) else { return Ok(None) };
        self.rest = &self.rest[2..];
        if let Some(class) = Class::perl(letter, fold) {
            return Ok(Some(class));
        }
        let name = if self.accept("{") { self.until("}").map(str::to_owned) } else { self.next().map(String::from) };
        let name = name.unwrap_or_default();
        let negated = (letter == 'P') != name.starts_with('^');
        self.counted(Class::unicode(name.strip_prefix('^').unwrap_or(&name), fold, negated))
    }

    /// Rejects a class whose name is unknown, or that takes the pattern over the limit on ranges.
    fn counted(&mut self, class: Option<Arc<Class>>) -> Parsed<Option<Arc<Class>>> {
        self.ranges += class.as_ref().ok_or("invalid character class range")?.ranges().len();
        if self.ranges > MAX_RANGES { Err("expression too large".to_owned()) } else { Ok(class) }
    }

    /// Parses one character, which may be escaped. The pattern can end here only inside brackets.
    fn code_point(&mut self) -> Parsed<u32> {
        match self.next().ok_or("missing closing ]")? {
            '\\' if self.rest.is_empty() => Err("trailing backslash at end of expression".to_owned()),
            '\\' => self.escape().ok_or_else(|| "invalid escape sequence".to_owned()),
            plain => Ok(plain.into()),
        }
    }

    fn escape(&mut self) -> Option<u32> {
        let octal_digits = self.rest.chars().take(3).take_while(|digit| digit.is_digit(8)).count();
        // A single digit from 1 to 9 would be a back reference, which Go does not support.
        let (digits, radix) = if octal_digits > 1 || self.rest.starts_with('0') {
            (self.take(octal_digits)?, 8)
        } else if self.accept("x{") {
            (self.until("}")?, 16)
        } else if self.accept("x") {
            (self.take(2)?, 16)
        } else {
            let letter = self.next()?;
            let control = "afnrtv".find(letter).map(|index| b"\x07\x0c\n\r\t\x0b"[index].into());
            return control.or((letter.is_ascii() && !letter.is_ascii_alphanumeric()).then_some(letter.into()));
        };
        u32::from_str_radix(digits, radix).ok().filter(|code| !digits.starts_with('+') && *code <= char::MAX.into())
    }

    fn take(&mut self, bytes: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(bytes)?;
        self.rest = rest;
        Some(taken)
    }
}

fn literal(code: u32, flags: Flags) -> Test {
    if flags.fold_case {
        Test::Class(Class::new(ClassUnicode::new(range(code, code)), true, false))
    } else {
        Test::CodePoint(code)
    }
}
