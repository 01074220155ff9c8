//! Fuzzes regular expressions. The first line of the input is a pattern, and the rest is a text. Patterns that mean the
//! same must give the same answer, and a text must match itself once it is escaped.
#![no_main]

use coracle_cel::Pattern;

/// A search takes time in proportion to the text's length times the pattern's size, which repeats make large.
const MAX_TEXT_BYTES: usize = 64;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((source, text)) = input.split_once('\n').filter(|(_, text)| text.len() <= MAX_TEXT_BYTES) else { return };
    let escaped = String::from_iter(text.chars().map(|each| format!(r"\x{{{:x}}}", u32::from(each))));
    assert!(Pattern::new(&format!("^{escaped}$")).is_ok_and(|pattern| pattern.is_match(text)));

    let Ok(pattern) = Pattern::new(source) else { return };
    let is_match = pattern.is_match(text);
    // A `\Q` without its `\E` would quote what is added after it.
    if !source.contains(r"\Q") {
        for same in [format!("(?:{source})+?"), format!("({source})|({source})"), format!("^(?s:.*)(?:{source})")] {
            // The longer form may be over a limit on size or nesting.
            assert!(Pattern::new(&same).ok().is_none_or(|pattern| pattern.is_match(text) == is_match), "{same}");
        }
    }
});
