//! Limits the rate at which a client can make this server send invalid authorization codes to the identity provider, which might
//! otherwise lock the client ID.
//!
//! Only the provider can distinguish a valid code from an invalid one, so a limit for the whole server would let one client block
//! every sign-in. Each address therefore has its own queue, and no request is rejected.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// Suffices for an office behind one address, because a valid code holds its permit for only one request to the provider.
const PERMITS_PER_CLIENT: usize = 4;
/// Bounds a client that forges `X-Forwarded-For`, and exceeds what one client behind a proxy can hold.
const PERMITS_PER_PEER: usize = 4 * PERMITS_PER_CLIENT;
/// The time for which a failure retains its permit. It makes each permit count a rate per second.
const FAILURE_DELAY: Duration = Duration::from_secs(1);
/// One IPv6 host can use every address of its /64 network.
const IPV6_NETWORK_MASK: u128 = u128::MAX << 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClientAddress {
    /// The source address of the connection, which may be that of a proxy.
    peer: IpAddr,
    /// The address from which that proxy says that it received the request.
    forwarded_for: Option<IpAddr>,
}

impl ClientAddress {
    /// Reads only the last address in `X-Forwarded-For`, because a client can forge those to which a proxy appends.
    pub fn from_request(peer: IpAddr, headers: &HeaderMap) -> Self {
        let parse_last_address = |list: &str| {
            let text = list.rsplit(',').next()?.trim();
            text.parse().or_else(|_| text.parse().map(|address: SocketAddr| address.ip())).ok()
        };
        let header = headers.get_all("x-forwarded-for").iter().next_back();
        let forwarded_for = header.and_then(|header| parse_last_address(header.to_str().ok()?));
        Self { peer: mask_address(peer), forwarded_for: forwarded_for.map(mask_address) }
    }
}

fn mask_address(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & IPV6_NETWORK_MASK).into(),
        address => address,
    }
}

#[derive(PartialEq, Eq, Hash)]
enum QueueKey {
    Client(ClientAddress),
    Peer(IpAddr),
}

#[derive(Default)]
pub(super) struct RedemptionLimiter {
    /// A queue exists only while a request awaits or holds one of its permits.
    queues: Mutex<HashMap<QueueKey, Weak<Semaphore>>>,
}

/// Dropping it counts as a failure, so a client gains nothing by disconnecting.
pub(super) struct RedemptionPermit(oneshot::Sender<()>);

impl RedemptionPermit {
    pub fn record_success(self) {
        self.0.send(()).ok();
    }
}

impl RedemptionLimiter {
    pub async fn acquire_permit(&self, client: ClientAddress) -> RedemptionPermit {
        // In this order, the requests that wait in a client's queue do not delay the other clients of its proxy.
        let permits = (
            self.wait_in_queue(QueueKey::Client(client), PERMITS_PER_CLIENT).await,
            self.wait_in_queue(QueueKey::Peer(client.peer), PERMITS_PER_PEER).await,
        );
        let (sender, receiver) = oneshot::channel();
        tokio::spawn(async move {
            if receiver.await.is_err() {
                tokio::time::sleep(FAILURE_DELAY).await;
            }
            drop(permits);
        });
        RedemptionPermit(sender)
    }

    async fn wait_in_queue(&self, key: QueueKey, permit_count: usize) -> OwnedSemaphorePermit {
        let semaphore = {
            let mut queues = self.queues.lock();
            queues.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
                let semaphore = Arc::new(Semaphore::new(permit_count));
                queues.retain(|_, queue| queue.strong_count() > 0);
                queues.insert(key, Arc::downgrade(&semaphore));
                semaphore
            })
        };
        semaphore.acquire_owned().await.expect("the semaphore is never closed")
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::task::{unconstrained, yield_now};

    use super::*;

    fn create_address(peer: &str, forwarded_for: &[&str]) -> ClientAddress {
        let mut headers = HeaderMap::new();
        for list in forwarded_for {
            headers.append("x-forwarded-for", list.parse().unwrap());
        }
        ClientAddress::from_request(peer.parse().unwrap(), &headers)
    }

    fn try_acquire_permit(
        limiter: &RedemptionLimiter,
        client: ClientAddress,
    ) -> Option<RedemptionPermit> {
        unconstrained(limiter.acquire_permit(client)).now_or_never()
    }

    #[test]
    fn identifies_client_by_network_and_last_forwarded_address() {
        let expected = create_address("10.0.0.1", &["192.0.2.1"]);
        assert_ne!(create_address("10.0.0.1", &["192.0.2.2"]), expected);
        assert_eq!(create_address("::ffff:10.0.0.1", &["192.0.2.1:5000"]), expected);
        assert_eq!(create_address("10.0.0.1", &["192.0.2.2", "192.0.2.3, 192.0.2.1"]), expected);
        let expected = create_address("2001:db8::1", &[]);
        assert_eq!(create_address("2001:db8::2", &["unknown"]), expected);
        assert_ne!(create_address("2001:db8:0:1::1", &[]), expected);
    }

    /// The test never yields, so no permit is released.
    #[tokio::test]
    async fn limits_failures_of_each_client_without_blocking_others() {
        let limiter = RedemptionLimiter::default();
        let count_admitted = |peer, forwarded_for: &str| {
            let client = create_address(peer, &[forwarded_for]);
            (0..100).filter_map(|_| try_acquire_permit(&limiter, client)).count()
        };
        let counts =
            [1, 2, 3, 4, 5].map(|host| count_admitted("10.0.0.1", &format!("192.0.2.{host}")));
        assert_eq!(counts, [4, 4, 4, 4, 0]);
        assert_eq!(count_admitted("10.0.0.2", "192.0.2.1"), 4);
    }

    #[tokio::test]
    async fn releases_permit_of_valid_code_without_delay() {
        let limiter = RedemptionLimiter::default();
        for peer in ["10.0.0.1", "10.0.0.2"] {
            for _ in 0..=PERMITS_PER_PEER {
                try_acquire_permit(&limiter, create_address(peer, &[])).unwrap().record_success();
                yield_now().await;
            }
        }
        assert_eq!(limiter.queues.lock().len(), 2);
    }
}
