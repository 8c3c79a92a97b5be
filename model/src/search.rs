//! Parses and matches the `search` parameter of a list.

/// Each term is compared with every row, so this bounds the cost of a search.
const MAX_SEARCH_TERMS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`search` has {term_count} terms, which exceeds the limit of {MAX_SEARCH_TERMS} terms: use fewer terms"
)]
pub struct SearchLimitError {
    term_count: usize,
}

/// The whitespace-separated terms of a search, in lowercase.
#[derive(Clone, Debug, Hash)]
pub struct SearchTerms(Vec<String>);

impl SearchTerms {
    pub fn parse_terms(search: &str) -> Result<Self, SearchLimitError> {
        let terms = Vec::from_iter(search.split_whitespace().map(str::to_lowercase));
        match terms.len() {
            ..=MAX_SEARCH_TERMS => Ok(Self(terms)),
            term_count => Err(SearchLimitError { term_count }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether `name` contains every term, ignoring case.
    #[inline]
    pub fn matches_name(&self, name: &str) -> bool {
        self.0.iter().all(|term| contains_term(name, term))
    }

    /// Returns whether each term occurs in at least one of `fields`, ignoring case.
    pub fn matches_fields(&self, fields: &[impl AsRef<str>]) -> bool {
        self.matches_texts(fields.iter().map(AsRef::as_ref))
    }

    /// Returns whether each term occurs in at least one of `texts`, ignoring case.
    pub fn matches_texts<'a>(&self, texts: impl Iterator<Item = &'a str> + Clone) -> bool {
        self.0.iter().all(|term| texts.clone().any(|text| contains_term(text, term)))
    }
}

/// A search may visit a million job names, so an ASCII term is matched without copying `text`.
#[inline]
fn contains_term(text: &str, term: &str) -> bool {
    if !term.is_ascii() {
        return text.to_lowercase().contains(term);
    }
    let (text, term) = (text.as_bytes(), term.as_bytes());
    memchr::memchr2_iter(term[0], term[0].to_ascii_uppercase(), text).any(|start| {
        text.get(start..start + term.len()).is_some_and(|part| part.eq_ignore_ascii_case(term))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_same_texts_as_search_in_lowercase_copy() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut generate_text = |max_length| {
            let characters = ['a', 'A', 'b', '.', ' ', 'é', 'É'];
            String::from_iter((0..rng.u32(..=max_length)).filter_map(|_| rng.choice(characters)))
        };
        for _ in 0..5_000 {
            let (search, fields) = (generate_text(4), [generate_text(8), generate_text(8)]);
            let (terms, text) = (SearchTerms::parse_terms(&search).unwrap(), fields.join(" "));
            let expected = (search.to_lowercase().split_whitespace())
                .all(|term| text.to_lowercase().contains(term));
            let actual = [terms.matches_name(&text), terms.matches_fields(&fields)];
            assert_eq!(actual, [expected; 2], "{search:?} in {fields:?}");
        }
    }

    #[test]
    fn limits_term_count() {
        let errors = [8, 9].map(|count| SearchTerms::parse_terms(&"a ".repeat(count)).err());
        assert_eq!(errors, [None, Some(SearchLimitError { term_count: 9 })]);
    }
}
