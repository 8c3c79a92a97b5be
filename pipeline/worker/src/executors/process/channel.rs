//! The supervisor's end of a socket that carries length-prefixed messages. All I/O is non-blocking, so a
//! suspended peer cannot delay a signal.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use bytes::{Buf, BytesMut};
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use stagger_model::format::{self, Decodable, Encodable};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

const READ_BUFFER_BYTES: usize = 16 * 1024;

pub(super) struct MessageChannel {
    socket: UnixStream,
    /// Identifies the socket in epoll events.
    token: u64,
    codec: LengthDelimitedCodec,
    read_buffer: BytesMut,
    write_buffer: Vec<u8>,
    interest: EpollFlags,
    is_closed: bool,
}

impl MessageChannel {
    pub fn register_socket(socket: UnixStream, epoll: &Epoll, token: u64) -> io::Result<Self> {
        let interest = EpollFlags::EPOLLIN;
        socket.set_nonblocking(true)?;
        epoll.add(&socket, EpollEvent::new(interest, token))?;
        let (codec, read_buffer, write_buffer) = Default::default();
        Ok(Self { socket, token, codec, read_buffer, write_buffer, interest, is_closed: false })
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Shuts down the socket and removes it from `epoll`. The peer then reads end-of-file.
    pub fn close_socket(&mut self, epoll: &Epoll) {
        self.is_closed = true;
        epoll.delete(&self.socket).ok();
        self.socket.shutdown(std::net::Shutdown::Both).ok();
    }

    pub fn send_message(&mut self, epoll: &Epoll, message: &impl Encodable) {
        self.queue_message(message);
        self.flush_messages(epoll);
    }

    pub fn queue_message(&mut self, message: &impl Encodable) {
        format::write_frame(&mut self.write_buffer, &format::encode_value(message))
            .expect("writing to a Vec cannot fail");
    }

    /// Writes as much of `write_buffer` as the socket accepts, and registers `EPOLLOUT` interest if bytes remain.
    pub fn flush_messages(&mut self, epoll: &Epoll) {
        if !self.write_buffer.is_empty() {
            let written_bytes = match self.socket.write(&self.write_buffer) {
                Ok(written_bytes) => written_bytes,
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                // The peer has exited, which the next read reports.
                Err(_) => self.write_buffer.len(),
            };
            self.write_buffer.drain(..written_bytes);
        }
        let mut interest = EpollFlags::EPOLLIN;
        interest.set(EpollFlags::EPOLLOUT, !self.write_buffer.is_empty());
        if std::mem::replace(&mut self.interest, interest) != interest {
            epoll.modify(&self.socket, &mut EpollEvent::new(interest, self.token)).ok();
        }
    }

    /// Returns the complete messages that have arrived, and closes the socket at end-of-file.
    pub fn receive_messages<T: Decodable>(&mut self, epoll: &Epoll) -> io::Result<Vec<T>> {
        let mut buffer = [0; READ_BUFFER_BYTES];
        while !self.is_closed {
            match self.socket.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(0) | Err(_) => self.close_socket(epoll),
                Ok(read_bytes) => {
                    self.read_buffer.extend_from_slice(&buffer[..read_bytes]);
                    if read_bytes < buffer.len() {
                        break;
                    }
                }
            }
        }
        let mut messages = Vec::new();
        while let Some(frame) = self.codec.decode(&mut self.read_buffer)? {
            messages.push(format::decode_value(frame.chunk())?);
        }
        Ok(messages)
    }
}
