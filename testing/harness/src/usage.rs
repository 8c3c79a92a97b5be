use std::fs;
use std::time::Duration;

/// The resource usage of a process and its descendants, from `/proc`.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResourceUsage {
    /// The proportional set size (PSS) in MiB, which counts a page shared between the processes once.
    pub mebibytes: u64,
    pub peak_mebibytes: u64,
    pub open_files: usize,
    pub cpu_time: Duration,
}

impl ResourceUsage {
    pub(super) fn from_pid(pid: u32) -> Self {
        let read_file = |path: String| fs::read_to_string(path).unwrap_or_default();
        let status = read_file(format!("/proc/{pid}/status"))
            + &read_file(format!("/proc/{pid}/smaps_rollup"));
        let parse_mebibytes = |field| {
            let kibibytes = status.lines().find_map(|line| {
                line.strip_prefix(field)?.split_whitespace().next()?.parse::<u64>().ok()
            });
            kibibytes.unwrap_or(0).div_ceil(1_024)
        };
        let list_entries = |directory| {
            fs::read_dir(format!("/proc/{pid}/{directory}")).into_iter().flatten().flatten()
        };
        let read_thread_files = |file| {
            list_entries("task")
                .map(move |thread| read_file(format!("{}/{file}", thread.path().display())))
        };
        let nanos = read_thread_files("schedstat")
            .filter_map(|text| text.split(' ').next()?.parse::<u64>().ok());
        let process_usage = Self {
            mebibytes: parse_mebibytes("Pss:"),
            peak_mebibytes: parse_mebibytes("VmHWM:"),
            open_files: list_entries("fd").count(),
            cpu_time: Duration::from_nanos(nanos.sum()),
        };
        let children: String = read_thread_files("children").collect();
        children.split_whitespace().map(|child| Self::from_pid(child.parse().unwrap())).fold(
            process_usage,
            |sum, child| Self {
                mebibytes: sum.mebibytes + child.mebibytes,
                peak_mebibytes: sum.peak_mebibytes + child.peak_mebibytes,
                open_files: sum.open_files + child.open_files,
                cpu_time: sum.cpu_time + child.cpu_time,
            },
        )
    }
}
