//! Character classes, and the names that Go accepts for them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex_syntax::hir::{self, ClassUnicode, ClassUnicodeRange, HirKind};

/// The short and long names of the Unicode general categories, lowercased and without separators, as Go normalises
/// them.
const CATEGORIES: &str = "c cc cf cn co l lc ll lm lo lt lu m mc me mn n nd nl no p pc pd pe pf pi po ps s sc sk sm so \
    z zl zp zs casedletter closepunctuation cntrl combiningmark connectorpunctuation control currencysymbol \
    dashpunctuation decimalnumber digit enclosingmark finalpunctuation format initialpunctuation letter letternumber \
    lineseparator lowercaseletter mark mathsymbol modifierletter modifiersymbol nonspacingmark number openpunctuation \
    other otherletter othernumber otherpunctuation othersymbol paragraphseparator privateuse punct punctuation \
    separator spaceseparator spacingmark symbol titlecaseletter unassigned uppercaseletter";
/// The Unicode scripts. Go 1.25 finds only those whose name is one word.
const SCRIPTS: &str = "adlam ahom arabic armenian avestan balinese bamum batak bengali bhaiksuki bopomofo brahmi \
    braille buginese buhid carian chakma cham cherokee chorasmian common coptic cuneiform cypriot cyrillic deseret \
    devanagari dogra duployan elbasan elymaic ethiopic georgian glagolitic gothic grantha greek gujarati gurmukhi han \
    hangul hanunoo hatran hebrew hiragana inherited javanese kaithi kannada katakana kawi kharoshthi khmer khojki \
    khudawadi lao latin lepcha limbu lisu lycian lydian mahajani makasar malayalam mandaic manichaean marchen \
    medefaidrin miao modi mongolian mro multani myanmar nabataean nandinagari newa nko nushu ogham oriya osage osmanya \
    palmyrene phoenician rejang runic samaritan saurashtra sharada shavian siddham sinhala sogdian soyombo sundanese \
    syriac tagalog tagbanwa takri tamil tangsa tangut telugu thaana thai tibetan tifinagh tirhuta toto ugaritic vai \
    vithkuqi wancho yezidi yi";
const POSIX: &str = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";

/// Restricts a class to Unicode 15, which Go's tables follow. `regex_syntax` has newer tables.
const KNOWN_TO_GO: &str = r"\p{Age=15.0}";

pub(super) struct Class {
    ranges: ClassUnicode,
    /// A bit for each ASCII character, so that most text needs no search of the ranges.
    ascii: u128,
}

impl Class {
    /// Builds a class. With `fold`, it also contains the other cases of each character. Negation is applied after
    /// folding.
    pub(super) fn new(mut ranges: ClassUnicode, fold: bool, negated: bool) -> Arc<Self> {
        if fold {
            add_other_cases(&mut ranges);
        }
        if negated {
            let excluded = std::mem::replace(&mut ranges, ClassUnicode::new(range(0, char::MAX.into())));
            ranges.difference(&excluded);
        }
        let codes = ranges.iter().flat_map(|range| u32::from(range.start())..=u32::from(range.end()));
        let ascii = codes.take_while(|code| *code < 128).fold(0, |bits, code| bits | 1 << code);
        Arc::new(Self { ranges, ascii })
    }

    /// Returns the ASCII class `\d`, `\s` or `\w`, or its negation if the letter is upper case.
    pub(super) fn perl(letter: char, fold: bool) -> Option<Arc<Self>> {
        let source = match letter.to_ascii_lowercase() {
            'd' => "[0-9]",
            's' => r"[\t\n\f\r ]",
            'w' => "[0-9A-Za-z_]",
            _ => return None,
        };
        Some(Self::cached(source, fold, letter.is_ascii_uppercase()))
    }

    /// Returns the class `[:name:]`.
    pub(super) fn posix(name: &str, fold: bool, negated: bool) -> Option<Arc<Self>> {
        is_listed(POSIX, name).then(|| Self::cached(&format!("[[:{name}:]]"), fold, negated))
    }

    /// Returns the class `\p{name}`.
    pub(super) fn unicode(name: &str, fold: bool, negated: bool) -> Option<Arc<Self>> {
        let name = name.replace(['_', '-', ' '], "").to_ascii_lowercase();
        let source = match &*name {
            "any" | "ascii" => format!(r"\p{{{name}}}"),
            "assigned" => return Self::unicode("cn", fold, !negated),
            // A Rust string cannot contain a surrogate, so this class is empty.
            "cs" | "surrogate" => "[a&&b]".to_owned(),
            "c" | "other" | "cn" | "unassigned" => format!(r"[\p{{gc={name}}}[^{KNOWN_TO_GO}]]"),
            _ if is_listed(CATEGORIES, &name) => format!(r"[\p{{gc={name}}}&&{KNOWN_TO_GO}]"),
            _ if is_listed(SCRIPTS, &name) => format!(r"[\p{{sc={name}}}&&{KNOWN_TO_GO}]"),
            _ => return None,
        };
        Some(Self::cached(&source, fold, negated))
    }

    /// Returns the class `.`, which matches a line break only with the flag `s`.
    pub(super) fn dot(takes_newline: bool) -> Arc<Self> {
        Self::cached(if takes_newline { "(?s)." } else { "." }, false, false)
    }

    /// Builds a named class once. The set of names is fixed, so the cache is bounded.
    fn cached(source: &str, fold: bool, negated: bool) -> Arc<Self> {
        type Cache = HashMap<(String, bool, bool), Arc<Class>>;
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        let mut cache = CACHE.lock();
        let entry = cache.entry((source.to_owned(), fold, negated));
        entry.or_insert_with(|| Self::new(look_up(source), fold, negated)).clone()
    }

    pub(super) fn ranges(&self) -> &[ClassUnicodeRange] {
        self.ranges.ranges()
    }

    pub(super) fn contains(&self, character: char) -> bool {
        if character.is_ascii() {
            return self.ascii >> u32::from(character) & 1 == 1;
        }
        let ranges = self.ranges();
        ranges.get(ranges.partition_point(|range| range.end() < character)).is_some_and(|at| at.start() <= character)
    }
}

/// Returns the characters between two code points. Go allows either end to be a surrogate, which is not a `char`.
pub(super) fn range(first: u32, last: u32) -> Option<ClassUnicodeRange> {
    let first = char::from_u32(first).unwrap_or('\u{e000}');
    let last = char::from_u32(last).unwrap_or('\u{d7ff}');
    (first <= last).then(|| ClassUnicodeRange::new(first, last))
}

fn is_listed(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|item| item == name)
}

/// Returns the characters of a class that is written in the syntax of `regex_syntax`.
fn look_up(source: &str) -> ClassUnicode {
    match regex_syntax::parse(source).map(hir::Hir::into_kind) {
        Ok(HirKind::Class(hir::Class::Unicode(ranges))) => ranges,
        Ok(HirKind::Literal(hir::Literal(bytes))) => {
            ClassUnicode::new(String::from_utf8_lossy(&bytes).chars().map(|only| ClassUnicodeRange::new(only, only)))
        }
        _ => ClassUnicode::empty(),
    }
}

fn add_other_cases(ranges: &mut ClassUnicode) {
    // Case folding visits every character, so restrict it to the few thousand that have a case.
    static CASED: LazyLock<ClassUnicode> =
        LazyLock::new(|| look_up(&format!(r"[\p{{Changes_When_Casemapped}}&&{KNOWN_TO_GO}]")));
    let mut cased = ranges.clone();
    cased.intersect(&CASED);
    cased.case_fold_simple();
    cased.intersect(&CASED);
    ranges.union(&cased);
}
