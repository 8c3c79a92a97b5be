//! Converts the body of a NATS message into the arguments of the run that it triggers.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use stagger_engine::RunArguments;
use stagger_model::{ParamError, Pipeline, RunParameters};

/// The size limit of a message body, which is stored in the Raft log and passed in a task's environment.
const MAX_BODY_BYTES: usize = 32 * 1024;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MessageBodyError {
    #[error(
        "the message body is {body_bytes} bytes, which exceeds the limit of {MAX_BODY_BYTES} bytes: shorten the body"
    )]
    BodyTooLarge { body_bytes: usize },
    #[error(
        "the message body has an invalid byte at offset {offset}: expected UTF-8 text without NUL characters"
    )]
    InvalidBody { offset: usize },
    #[error(
        "the value of parameter `{0}` contains a NUL character: remove the character from the message body"
    )]
    InvalidParam(String),
    #[error(
        "the job has `params`, but the message body is not valid JSON ({0}): send a JSON object, or an empty body for the defaults"
    )]
    InvalidJson(String),
    #[error(
        "the job has `params`, but the message body is a JSON {0}: send a JSON object, or an empty body for the defaults"
    )]
    NotAnObject(&'static str),
    #[error(transparent)]
    Param(#[from] ParamError),
}

impl From<serde_json::Error> for MessageBodyError {
    fn from(error: serde_json::Error) -> Self {
        Self::InvalidJson(error.to_string())
    }
}

/// A body that is valid as the value of an environment variable.
#[derive(Debug, PartialEq)]
pub struct MessageBody<'a>(&'a str);

impl<'a> MessageBody<'a> {
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self, MessageBodyError> {
        if bytes.len() > MAX_BODY_BYTES {
            return Err(MessageBodyError::BodyTooLarge { body_bytes: bytes.len() });
        }
        let text = str::from_utf8(bytes)
            .map_err(|error| MessageBodyError::InvalidBody { offset: error.valid_up_to() })?;
        match text.find('\0') {
            Some(offset) => Err(MessageBodyError::InvalidBody { offset }),
            None => Ok(Self(text)),
        }
    }

    /// If `pipeline` declares parameters, the body must be empty, or a JSON object whose fields set them.
    pub fn build_arguments(
        &self,
        pipeline: Option<&Pipeline>,
    ) -> Result<RunArguments, MessageBodyError> {
        let mut params =
            pipeline.map_or(Ok(RunParameters::new()), |pipeline| self.extract_params(pipeline))?;
        if let Some((name, _)) = params.iter().find(|(_, value)| value.contains('\0')) {
            return Err(MessageBodyError::InvalidParam(name.clone()));
        }
        pipeline.map_or(Ok(()), |pipeline| pipeline.normalize_params(&mut params))?;
        Ok(RunArguments { params, message: Some(self.0.into()) })
    }

    fn extract_params(&self, pipeline: &Pipeline) -> Result<RunParameters, MessageBodyError> {
        let mut params = RunParameters::new();
        // RFC 8259 allows a parser to ignore a byte order mark.
        let text = self.0.strip_prefix('\u{feff}').unwrap_or(self.0);
        if pipeline.params.is_empty() || text.trim_ascii().is_empty() {
            return Ok(params);
        }
        let document = serde_json::from_str::<&RawValue>(text)?.get();
        if !document.starts_with('{') {
            return Err(MessageBodyError::NotAnObject(get_json_type(document)));
        }
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(document)?;
        for (name, value) in
            fields.into_iter().filter(|(name, _)| pipeline.params.contains_key(name))
        {
            // A value other than a string keeps its text, because parsing a number can change its digits.
            match value.get() {
                "null" => None,
                text if text.starts_with('"') => params.insert(name, serde_json::from_str(text)?),
                text => params.insert(name, text.into()),
            };
        }
        Ok(params)
    }
}

/// `document` is valid JSON without leading whitespace.
fn get_json_type(document: &str) -> &'static str {
    match document.bytes().next() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn parse_params(body: &str) -> Result<RunParameters, MessageBodyError> {
        let params = ["a", "b"].map(|name| (name.into(), Default::default())).into();
        let pipeline = Pipeline { params, ..Pipeline::new(Vec::new()) };
        Ok(MessageBody::from_bytes(body.as_bytes())?.build_arguments(Some(&pipeline))?.params)
    }

    #[test]
    fn extracts_only_declared_params() {
        let expected_params = [("a".into(), "x".into()), ("b".into(), "[1]".into())].into();
        assert_eq!(parse_params(r#"{"a": "x", "b": [1], "c": "y"}"#), Ok(expected_params));
    }

    #[test]
    fn rejects_json_that_is_not_an_object() {
        for (body, json_type) in [
            (r#" [{"a": 1}]"#, "array"),
            (r#""{\"a\": 1}""#, "string"),
            ("5", "number"),
            ("true", "boolean"),
            ("null", "null"),
        ] {
            assert_eq!(parse_params(body), Err(MessageBodyError::NotAnObject(json_type)));
        }
    }

    #[test]
    fn ignores_byte_order_mark() {
        assert_eq!(parse_params("\u{feff}{\"a\": 1}"), Ok([("a".into(), "1".into())].into()));
    }

    #[test]
    fn preserves_text_of_numbers() {
        for value in ["123456789012345678901234", "19.90", "1e400", "-0", r#"{"c": 0.10}"#] {
            let params = parse_params(&format!(r#" {{"a": {value} }}"#));
            assert_eq!(params, Ok([("a".into(), value.into())].into()));
        }
    }

    #[test]
    fn uses_default_for_null_and_for_empty_body() {
        let expected_params = [("b".into(), "null".into())].into();
        assert_eq!(parse_params(r#"{"a": null, "b": "nul\u006c"}"#), Ok(expected_params));
        assert_eq!(parse_params("\n"), Ok(RunParameters::new()));
    }

    #[test]
    fn rejects_invalid_json_only_for_job_with_params() {
        for body in [r#"{"a": "x""#, "{'a': 1}", r#"{"a": 1} x"#, r#"{"a": "\ud800"}"#, "a=x"] {
            assert_matches!(parse_params(body), Err(MessageBodyError::InvalidJson(_)), "{body}");
            let arguments = MessageBody(body).build_arguments(Some(&Pipeline::new(Vec::new())));
            assert_eq!(arguments.unwrap().message.as_deref(), Some(body));
        }
    }

    #[test]
    fn rejects_nul_character_and_oversized_body() {
        assert_eq!(parse_params("\0"), Err(MessageBodyError::InvalidBody { offset: 0 }));
        assert_eq!(
            parse_params(&"x".repeat(MAX_BODY_BYTES + 1)),
            Err(MessageBodyError::BodyTooLarge { body_bytes: MAX_BODY_BYTES + 1 })
        );
        assert_eq!(
            parse_params(r#"{"a": "\u0000"}"#),
            Err(MessageBodyError::InvalidParam("a".into()))
        );
    }
}
