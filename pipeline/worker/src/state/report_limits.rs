//! Limits the size of a report, so that it fits in a heartbeat and never delays the reports of other attempts.

use stagger_model::work::{AttemptReport, ExitStatus, get_max_batch_bytes};
use stagger_model::{TaskOutput, format};

/// Limits the reports in one heartbeat, which become one log entry. It fits a report with the largest inline output.
const MAX_REPORT_BYTES: usize = TaskOutput::MAX_INLINE_BYTES + 64 * 1024;

/// Limits an error text, which can quote a task's arguments. It fits a path of Linux's maximum length, with its error.
const MAX_TEXT_BYTES: usize = 5 * 1024;

pub(super) fn get_max_report_bytes(max_message_bytes: usize) -> usize {
    MAX_REPORT_BYTES.min(get_max_batch_bytes(max_message_bytes))
}

/// Shortens the error texts of `report`. If it is still too large, replaces its output with an error, which fails the attempt.
pub(super) fn limit_report_size(report: &mut AttemptReport, max_message_bytes: usize) {
    if let ExitStatus::StartFailed(text) | ExitStatus::Lost(text) = &mut report.exit {
        shorten_text(text);
    }
    report.cause.iter_mut().for_each(shorten_text);
    match &mut report.output {
        None => {}
        Some(Err(text)) => shorten_text(text),
        Some(Ok(output)) => {
            let output_bytes = output.as_str().len();
            if format::get_encoded_size(&*report) > get_max_report_bytes(max_message_bytes) {
                report.output = Some(Err(format!(
                    "the output of {output_bytes} bytes does not fit in half of the NATS max_payload of {max_message_bytes} bytes: \
                     raise max_payload to at least 1MB, or write large data to a file"
                )));
            }
        }
    }
}

/// Retains the start and the end of `text`, since the end of an error usually has its cause.
fn shorten_text(text: &mut String) {
    if text.len() > MAX_TEXT_BYTES {
        let retained_bytes = MAX_TEXT_BYTES / 8;
        let omitted_range = text.floor_char_boundary(retained_bytes)
            ..text.ceil_char_boundary(text.len() - retained_bytes);
        let marker = format!("[{} bytes omitted]", omitted_range.len());
        text.replace_range(omitted_range, &marker);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortens_only_text_above_limit() {
        let mut text = "é".repeat(MAX_TEXT_BYTES / 2);
        shorten_text(&mut text);
        assert_eq!(text.len(), MAX_TEXT_BYTES);
        text.push('!');
        shorten_text(&mut text);
        assert!(text.contains("é[3842 bytes omitted]é") && text.ends_with("é!"), "{text}");
    }
}
