//! Baseline measurements of the machine, without Stagger.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use stagger_bus::{MessageBus, NatsOptions, build_launch_message};
use stagger_harness::{LaunchSubscriber, NatsCluster, TestEnvironment, block_on, get_current_time};
use stagger_model::executor::ClusterEpoch;
use stagger_model::{ClusterIdentity, Launch, LaunchCause, LaunchName, Placement, StreamWriter};

/// The number of messages per write. At most two batches are unacknowledged at any time.
const BATCH_SIZE: usize = 2_048;

/// Returns the time that JetStream takes to store `job_count` pre-encoded launch messages from a raw socket.
pub(super) fn measure_jetstream(binary: &Path, job_count: usize) -> Duration {
    let environment = TestEnvironment::new(binary, 0);
    let nats = NatsCluster::start_cluster(&environment, "nats-server", 1, &[]);
    let options = NatsOptions { urls: nats.format_url(), ..NatsOptions::default() };
    let id = get_current_time();
    let cluster = ClusterIdentity { id, epoch: ClusterEpoch(id.as_micros()) };
    block_on(async {
        MessageBus::connect_nats(&options).await.unwrap().inspect_stream(cluster).await.unwrap()
    });

    let timestamp = get_current_time().truncate_to_second();
    let encode_message = |sequence: u64| {
        let name =
            LaunchName::from_schedule(format!("burst.job{sequence}").parse().unwrap(), timestamp);
        let launch = Launch {
            name,
            cause: LaunchCause::Schedule,
            placement: Placement::Fixed,
            planned_at: timestamp,
            launched_at: timestamp,
        };
        let (subject, headers, body) =
            build_launch_message(StreamWriter { cluster, binding_number: 1 }, sequence, &launch);
        let headers: String =
            headers.iter().map(|(name, values)| format!("{name}: {}\r\n", values[0])).collect();
        let (head, body) = (format!("NATS/1.0\r\n{headers}\r\n"), String::from_utf8(body).unwrap());
        format!(
            "HPUB {subject} acks.{sequence} {} {}\r\n{head}{body}\r\n",
            head.len(),
            head.len() + body.len()
        )
    };
    let messages: Vec<_> = (1..=job_count as u64).map(encode_message).collect();
    let batches: Vec<_> = messages.chunks(BATCH_SIZE).map(<[_]>::concat).collect();

    let mut socket = TcpStream::connect(nats.list_addresses()[0]).unwrap();
    socket.write_all(b"CONNECT {\"headers\":true,\"verbose\":false}\r\nSUB acks.* 1\r\n").unwrap();
    let lines = BufReader::with_capacity(1 << 16, socket.try_clone().unwrap()).split(b'\n');
    let mut acks = lines.filter(|line| line.as_ref().unwrap().starts_with(b"MSG"));
    let start_time = get_current_time();
    for (batch_index, batch) in batches.iter().enumerate() {
        socket.write_all(batch.as_bytes()).unwrap();
        acks.by_ref().take(if batch_index > 0 { BATCH_SIZE } else { 0 }).for_each(drop);
    }
    acks.take(job_count - (batches.len() - 1) * BATCH_SIZE).for_each(drop);

    let mut subscriber = LaunchSubscriber::new(&nats);
    assert_eq!(subscriber.read_launches().len(), job_count);
    subscriber.launches[job_count - 1].stored_at.get_duration_since(start_time)
}
