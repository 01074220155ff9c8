//! The name server of a node's pods. It answers for the cluster's domain, and asks its own server about the rest.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use coracle_client::Backoff;
use simple_dns::rdata::{CNAME, PTR, RData, SRV};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::watch;
use tokio::time::timeout;

use super::DOMAIN;
use super::table::{Names, Protocol, Record};

const TTL_SECONDS: u32 = 5;
const PATIENCE: Duration = Duration::from_secs(4);
/// What every client can take in one datagram.
const SMALL_DATAGRAM: u16 = 512;
const LONGEST_CHAIN: usize = 8;

#[derive(Clone)]
pub(super) struct Resolver {
    /// `None` until the first table arrives.
    pub(super) names: watch::Receiver<Option<Names>>,
    pub(super) upstream: Option<SocketAddr>,
}

impl Resolver {
    pub(super) async fn serve(self, udp: UdpSocket, tcp: TcpListener) {
        let (udp, mut buffer) = (std::sync::Arc::new(udp), [0; 4096]);
        loop {
            let resolver = self.clone();
            tokio::select! {
                Ok((length, client)) = udp.recv_from(&mut buffer) => {
                    let (udp, query) = (udp.clone(), buffer[..length].to_vec());
                    tokio::spawn(async move { udp.send_to(&resolver.reply(&query, Protocol::Udp).await?, client).await.ok() });
                }
                accepted = tcp.accept() => match accepted {
                    Ok((stream, _)) => drop(tokio::spawn(resolver.converse(stream))),
                    Err(_) => Backoff::default().wait().await,
                },
            }
        }
    }

    async fn converse(self, mut stream: TcpStream) -> io::Result<()> {
        while let Some(reply) = self.reply(&timeout(PATIENCE, read(&mut stream)).await??, Protocol::Tcp).await {
            write(&mut stream, &reply).await?;
        }
        Ok(())
    }

    /// `None` for what is not a question.
    async fn reply(&self, bytes: &[u8], over: Protocol) -> Option<Vec<u8>> {
        let query = Packet::parse(bytes).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
        let question = query.questions.first()?;
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE | PacketFlag::AUTHORITATIVE_ANSWER);
        if query.has_flags(PacketFlag::RECURSION_DESIRED) {
            reply.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        reply.questions.push(question.clone());

        timeout(PATIENCE, self.names.clone().wait_for(Option::is_some)).await.ok()?.ok()?;
        if let Some(outside) = self.fill(&mut reply, question) {
            if reply.answers.is_empty()
                && let Some(answer) = self.ask(bytes, over).await
            {
                return Some(answer);
            }
            if reply.answers.is_empty()
                || self.follow(&mut reply, Question { qname: outside, ..*question }).await.is_none()
            {
                *reply.rcode_mut() = RCODE::ServerFailure;
            }
        }
        let room = query.opt().map_or(0, |opt| opt.udp_packet_size).max(SMALL_DATAGRAM);
        let whole = reply.build_bytes_vec_compressed().ok()?;
        if over == Protocol::Tcp || whole.len() <= room.into() {
            return Some(whole);
        }
        reply.answers.clear();
        reply.set_flags(PacketFlag::TRUNCATION);
        reply.build_bytes_vec().ok()
    }

    /// Adds what the cluster knows. Returns the name that the question has led to, if that is outside the cluster.
    fn fill(&self, reply: &mut Packet, question: &Question) -> Option<Name<'static>> {
        let (names, mut name) = (self.names.borrow(), question.qname.clone().into_owned());
        for _ in 0..LONGEST_CHAIN {
            let text = name.to_string().to_ascii_lowercase();
            let Some(mut records) = names.as_ref()?.get(&text).cloned().or_else(|| pod_record(&text)) else {
                if text != DOMAIN && !text.ends_with(&format!(".{DOMAIN}")) {
                    return Some(name);
                }
                *reply.rcode_mut() = RCODE::NameError;
                return None;
            };
            fastrand::shuffle(&mut records);
            let all = records.iter().map(|it| ResourceRecord::new(name.clone(), CLASS::IN, TTL_SECONDS, data(it)));
            reply
                .answers
                .extend(all.filter(|it| it.match_qtype(question.qtype) || it.rdata.type_code() == TYPE::CNAME));
            match records.first() {
                Some(Record::Alias(target)) if question.qtype != QTYPE::TYPE(TYPE::CNAME) => name = owned(target),
                _ => return None,
            }
        }
        *reply.rcode_mut() = RCODE::ServerFailure;
        None
    }

    /// Adds what an alias's target is.
    async fn follow(&self, reply: &mut Packet<'_>, question: Question<'_>) -> Option<()> {
        let mut query = Packet::new_query(fastrand::u16(..));
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        query.questions.push(question);
        let answer = self.ask(&query.build_bytes_vec().ok()?, Protocol::Udp).await?;
        let answer = Packet::parse(&answer).ok()?;
        *reply.rcode_mut() = answer.rcode();
        reply.answers.extend(answer.answers.into_iter().map(ResourceRecord::into_owned));
        Some(())
    }

    async fn ask(&self, query: &[u8], over: Protocol) -> Option<Vec<u8>> {
        let server = self.upstream?;
        let exchange = async {
            if over == Protocol::Tcp {
                let mut stream = TcpStream::connect(server).await?;
                write(&mut stream, query).await?;
                return read(&mut stream).await;
            }
            let any: IpAddr =
                if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            let (socket, mut answer) = (UdpSocket::bind((any, 0)).await?, Vec::with_capacity(u16::MAX.into()));
            socket.connect(server).await?;
            socket.send(query).await?;
            socket.recv_buf(&mut answer).await.map(|_| answer)
        };
        timeout(PATIENCE, exchange).await.ok()?.ok()
    }
}

/// `10-1-2-3.NAMESPACE.pod.cluster.local` is 10.1.2.3.
fn pod_record(name: &str) -> Option<Vec<Record>> {
    let (dashed, _) = name.strip_suffix(DOMAIN)?.strip_suffix(".pod.")?.split_once('.')?;
    Some(vec![Record::Address(dashed.replace('-', ".").parse().ok()?)])
}

fn owned(name: &str) -> Name<'static> {
    Name::new_unchecked(name).into_owned()
}

fn data(record: &Record) -> RData<'static> {
    match record {
        Record::Address(ip) => RData::A((*ip).into()),
        Record::Alias(target) => RData::CNAME(CNAME(owned(target))),
        Record::Port(port, host) => RData::SRV(SRV { priority: 0, weight: 100, port: *port, target: owned(host) }),
        Record::Pointer(host) => RData::PTR(PTR(owned(host))),
    }
}

async fn read(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn write(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes()[..], message].concat()).await
}

#[cfg(test)]
mod tests;
