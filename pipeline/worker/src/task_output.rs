//! Validates the text that a task wrote to `STAGGER_OUTPUT`, in the same way for every executor.

use stagger_model::TaskOutput;

/// Also rejects a CR without an LF, which `TaskOutput` accepts because stored outputs may contain one.
pub(crate) fn parse_task_output(text: &str) -> Result<TaskOutput, String> {
    let output = TaskOutput::parse_file(text)?;
    match text.lines().position(|line| line.contains('\r')).filter(|_| !output.is_json()) {
        None => Ok(output),
        Some(index) => Err(format!(
            "line {} contains a CR character without an LF: end each line with LF or CRLF",
            index + 1
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_cr_line_endings_and_accepts_crlf() {
        for text in ["file=a\rfile=b\r", "file=a\r"] {
            assert!(parse_task_output(text).unwrap_err().starts_with("line 1 contains a CR"));
        }
        assert_eq!(parse_task_output("file=a\r\nfile=b\r\n").unwrap().iter_pairs().count(), 2);
    }
}
