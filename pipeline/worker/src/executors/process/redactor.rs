//! Masks secrets in the output that a worker stores or sends.

/// Shorter values, such as `true` or `5432`, are likely to occur in unrelated text.
pub(super) const MIN_DISTINCTIVE_BYTES: usize = 8;

const MASK: &str = "***";

/// A text to mask, with the delimiters that must surround it. The delimiters remain in the output.
#[derive(Clone)]
pub(super) struct MaskPattern {
    text: Vec<u8>,
    replacement: Vec<u8>,
}

impl MaskPattern {
    /// `secret` must not be empty.
    pub fn new(prefix: &str, secret: &str, suffix: &str) -> Self {
        let [text, replacement] =
            [secret, MASK].map(|middle| [prefix, middle, suffix].concat().into());
        Self { text, replacement }
    }

    pub fn from_secret(secret: &str) -> Self {
        Self::new("", secret, "")
    }
}

/// Masks secrets in a byte stream, including secrets that span chunk boundaries.
pub(super) struct SecretRedactor {
    /// Longest first.
    patterns: Vec<MaskPattern>,
    /// The buffered suffix of the stream, if that suffix is a prefix of a pattern.
    pending_bytes: Vec<u8>,
}

impl SecretRedactor {
    pub fn new(patterns: impl Iterator<Item = MaskPattern>) -> Self {
        let mut patterns = Vec::from_iter(patterns);
        patterns.sort_by_key(|pattern| std::cmp::Reverse(pattern.text.len()));
        Self { patterns, pending_bytes: Vec::new() }
    }

    /// Masks a complete text that is not part of the stream.
    pub fn redact_text(&self, text: impl AsRef<[u8]>) -> String {
        String::from_utf8_lossy(&self.redact_prefix(text.as_ref(), true).0).into()
    }

    pub fn redact_chunk(&mut self, chunk: &[u8], is_last: bool) -> Vec<u8> {
        let text = [&std::mem::take(&mut self.pending_bytes), chunk].concat();
        if self.patterns.is_empty() {
            return text;
        }
        let (masked_output, remaining) = self.redact_prefix(&text, is_last);
        self.pending_bytes = remaining.into();
        masked_output
    }

    /// Returns the masked text, and the suffix that may be the start of a pattern unless `is_last` is true.
    fn redact_prefix<'a>(&self, mut remaining: &'a [u8], is_last: bool) -> (Vec<u8>, &'a [u8]) {
        let mut masked_output = Vec::with_capacity(remaining.len());
        while let Some((&byte, tail)) = remaining.split_first() {
            let is_candidate = |pattern: &&MaskPattern| {
                pattern.text[0] == byte
                    && (remaining.starts_with(&pattern.text)
                        || (!is_last && pattern.text.starts_with(remaining)))
            };
            match self.patterns.iter().find(is_candidate) {
                Some(pattern) if pattern.text.len() > remaining.len() => break,
                Some(pattern) => {
                    masked_output.extend(&pattern.replacement);
                    remaining = &remaining[pattern.text.len()..];
                }
                None => {
                    masked_output.push(byte);
                    remaining = tail;
                }
            }
        }
        (masked_output, remaining)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redacts_secrets_across_chunk_boundaries() {
        let text = b"hunter2 hunter22 app:app@db hunt";
        for split_index in 0..text.len() {
            let patterns = ["hunter2", "hunter22"].map(MaskPattern::from_secret).into_iter();
            let mut mask = SecretRedactor::new(patterns.chain([MaskPattern::new(":", "app", "@")]));
            let masked_output = [
                mask.redact_chunk(&text[..split_index], false),
                mask.redact_chunk(&text[split_index..], false),
                mask.redact_chunk(&[], true),
            ];
            assert_eq!(
                String::from_utf8(masked_output.concat()).unwrap(),
                "*** *** app:***@db hunt"
            );
        }
    }
}
