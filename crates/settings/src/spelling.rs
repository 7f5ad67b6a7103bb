//! What to say about a word that is not one of those allowed.

/// The word most like `typed`, if any is close enough to be what was meant.
pub fn nearest<'a>(typed: &str, words: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let likeness = |word: &str| {
        let word = word.to_lowercase();
        let is_part = typed.len() >= 3 && word.contains(&typed);
        strsim::normalized_damerau_levenshtein(&typed, &word) + if is_part { 0.5 } else { 0.0 }
    };
    let scored = words.into_iter().map(|word| (likeness(word), word));
    let best = scored.reduce(|best, next| if next.0 > best.0 { next } else { best });
    best.filter(|(likeness, _)| *likeness >= 0.5).map(|(_, word)| word)
}

/// Says that `typed` is not `what` (such as "a fault"), with the nearest word or else a list.
pub fn unknown<'a>(typed: &str, what: &str, words: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED_MOST: usize = 32;
    let words: Vec<_> = words.into_iter().collect();
    let advice = match nearest(typed, words.iter().copied()) {
        Some(word) => format!("did you mean {word:?}?"),
        None if words.len() > LISTED_MOST => format!("use one such as {}", words[..3].join(", ")),
        None => format!("choose from {}", words.join(", ")),
    };
    format!("{typed:?} is not {what}; {advice}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORDS: [&str; 3] = ["drop", "delay", "lose-doorbell"];

    #[test]
    fn a_slip_a_part_or_another_case_finds_its_word() {
        for (typed, meant) in [("dorp", "drop"), ("DELAY", "delay"), ("doorbell", "lose-doorbell")]
        {
            assert_eq!(nearest(typed, WORDS), Some(meant));
        }
    }

    #[test]
    fn a_word_like_none_gets_the_list() {
        let expected = r#""x" is not a fault; choose from drop, delay, lose-doorbell"#;
        assert_eq!(unknown("x", "a fault", WORDS), expected);
    }
}
