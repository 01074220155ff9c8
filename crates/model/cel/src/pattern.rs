//! Regular expressions with the syntax and semantics of Go's `regexp`.
//!
//! The `regex` crate has a different syntax, and it compiles a character class to a byte automaton once for each
//! repetition, so that `\p{L}{1,256}` takes megabytes. Here a class is one instruction, as it is in Go.

mod class;
mod compile;
mod parse;
mod search;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use compile::Program;
use parking_lot::Mutex;
use parse::Node;
pub(crate) use search::Matches;

const MAX_CACHED: usize = 512;
/// Larger patterns are not cached, so that the cache stays small.
const MAX_CACHED_INSTRUCTIONS: u32 = 4096;
const MAX_CACHED_SOURCE_BYTES: usize = 1024;

/// A parsed regular expression.
pub struct Pattern {
    root: Node,
    /// The program is compiled on first use, because most patterns in a CRD are only checked for syntax and never
    /// matched.
    program: OnceLock<Program>,
}

impl Pattern {
    /// Parses a pattern, or takes it from a cache, because CRDs repeat a few patterns many times.
    pub fn new(source: &str) -> Result<Arc<Self>, String> {
        static CACHE: LazyLock<Mutex<HashMap<String, Arc<Pattern>>>> = LazyLock::new(Mutex::default);
        if let Some(cached) = CACHE.lock().get(source) {
            return Ok(cached.clone());
        }
        let root = parse::parse(source).map_err(|problem| format!("error parsing regexp: {problem}"))?;
        let pattern = Arc::new(Self { root, program: OnceLock::new() });
        if pattern.root.size <= MAX_CACHED_INSTRUCTIONS && source.len() <= MAX_CACHED_SOURCE_BYTES {
            let mut cache = CACHE.lock();
            if cache.len() == MAX_CACHED {
                cache.clear();
            }
            cache.insert(source.to_owned(), pattern.clone());
        }
        Ok(pattern)
    }

    /// Returns whether the pattern matches anywhere in the text.
    pub fn is_match(&self, text: &str) -> bool {
        self.matches(text, u64::MAX).has_match()
    }

    /// Starts a search that gives up after about `max_steps`.
    pub(crate) fn matches<'a>(&'a self, text: &'a str, max_steps: u64) -> Matches<'a> {
        Matches::new(self.program.get_or_init(|| Program::new(&self.root)), text, max_steps)
    }

    /// Returns the approximate number of instructions that the pattern compiles to.
    pub(crate) fn size(&self) -> usize {
        self.root.size as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_find_what_they_find_in_go() {
        for (source, text, found) in [
            (r"\d+", "٣1", &["1"][..]),
            (r"[\w-.]+", "a-b.c!", &["a-b.c"]),
            (r"[+--]", ",", &[","]),
            (r"[[a&&b]+", "[&", &["[&"]),
            (r"[]a]+", "]a", &["]a"]),
            (r"[[:^alpha:]]{2,3}", "a1234", &["123"]),
            (r"{{.*}}|a{,2}|b{01}", "a{,2}b{01}{{x}}", &["a{,2}", "b{01}", "{{x}}"]),
            (r"\<\Qa.b\E+\>", "<a.bb>", &["<a.bb>"]),
            (r"\p{L}\p{^L}\x{41}\101", "é1AA", &["é1AA"]),
            (r"\p{lowercase letter}\p{Greek}", "aβ", &["aβ"]),
            (r"(?i)k[^k]", "\u{212a}Kx", &["Kx"]),
            (r"(?m)^a$", "a\na", &["a", "a"]),
            (r"a*", "baaé", &["", "aa", ""]),
            (r"(?U)a+|\bb", "aa b", &["a", "a", "b"]),
            (r"(|a)*", "a", &["", ""]),
            // This letter is from Unicode 16, and Go has 15.
            (r"\pL", "\u{1c89}", &[]),
        ] {
            assert_eq!(Vec::from_iter(Pattern::new(source).unwrap().matches(text, u64::MAX)), found, "{source}");
        }
    }

    #[test]
    fn what_go_refuses_is_refused() {
        let too_large = "a{1000}".repeat(3400);
        let too_deep = format!("{}{}", "(".repeat(1000), ")".repeat(1000));
        let malformed =
            r"( ) [a [b-a] [a-\d] (?=a) (?x)a (?-)a (?P<>a) (a)\1 \u0041 \Z \ [[:nope:]] \p{Alpha} \p{Latn}";
        let repeats = "* a++ a?+ a{2}{3} a{1001} a{2,1} (a{40}){26}";
        for source in malformed.split(' ').chain(repeats.split(' ')).chain([&*too_large, &too_deep]) {
            assert!(Pattern::new(source).is_err(), "{source:.40}");
        }
    }

    #[test]
    fn a_repeat_of_a_large_class_takes_two_instructions_for_each_count() {
        let pattern = Pattern::new(r"^[\p{L}\p{N}]{1,1000}$").unwrap();
        assert!(pattern.is_match(&"é".repeat(1000)) && !pattern.is_match(&"é".repeat(1001)));
        assert_eq!(pattern.program.get().unwrap().instructions.len(), 2002);
    }
}
