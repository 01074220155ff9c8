//! The DNS server of a node's pods. It answers for the cluster's domain, and forwards other queries upstream.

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

use super::table::{CLUSTER_DOMAIN, Names, Protocol, Record};

const TTL_SECONDS: u32 = 5;
const TIMEOUT: Duration = Duration::from_secs(4);
/// The size of a UDP response that every client accepts.
const MIN_UDP_PAYLOAD_BYTES: u16 = 512;
const MAX_CNAME_CHAIN: usize = 8;

/// Answers DNS queries.
#[derive(Clone)]
pub(super) struct Resolver {
    /// The cluster's records. This is `None` until the first table arrives.
    pub(super) names: watch::Receiver<Option<Names>>,
    pub(super) upstream: Option<SocketAddr>,
}

impl Resolver {
    pub(super) async fn serve(self, udp: UdpSocket, tcp: TcpListener) {
        let udp = std::sync::Arc::new(udp);
        let mut buffer = [0; 4096];
        loop {
            let resolver = self.clone();
            tokio::select! {
                Ok((length, client)) = udp.recv_from(&mut buffer) => {
                    let udp = udp.clone();
                    let query = buffer[..length].to_vec();
                    tokio::spawn(async move {
                        udp.send_to(&resolver.reply(&query, Protocol::Udp).await?, client).await.ok()
                    });
                }
                accepted = tcp.accept() => match accepted {
                    Ok((stream, _)) => drop(tokio::spawn(resolver.serve_tcp(stream))),
                    Err(_) => Backoff::default().wait().await,
                },
            }
        }
    }

    /// Answers the queries on one TCP connection.
    async fn serve_tcp(self, mut stream: TcpStream) -> io::Result<()> {
        while let Some(reply) = self.reply(&timeout(TIMEOUT, read_message(&mut stream)).await??, Protocol::Tcp).await {
            write_message(&mut stream, &reply).await?;
        }
        Ok(())
    }

    /// Returns the response to a message, or `None` if it is not a query.
    async fn reply(&self, bytes: &[u8], protocol: Protocol) -> Option<Vec<u8>> {
        let query = Packet::parse(bytes).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
        let question = query.questions.first()?;
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE | PacketFlag::AUTHORITATIVE_ANSWER);
        if query.has_flags(PacketFlag::RECURSION_DESIRED) {
            reply.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        reply.questions.push(question.clone());

        timeout(TIMEOUT, self.names.clone().wait_for(Option::is_some)).await.ok()?.ok()?;
        if let Some(external_name) = self.add_cluster_records(&mut reply, question) {
            if reply.answers.is_empty()
                && let Some(response) = self.query_upstream(bytes, protocol).await
            {
                return Some(response);
            }
            if reply.answers.is_empty()
                || self.add_upstream_records(&mut reply, Question { qname: external_name, ..*question }).await.is_none()
            {
                *reply.rcode_mut() = RCODE::ServerFailure;
            }
        }
        let max_bytes = query.opt().map_or(0, |opt| opt.udp_packet_size).max(MIN_UDP_PAYLOAD_BYTES);
        let encoded = reply.build_bytes_vec_compressed().ok()?;
        if protocol == Protocol::Tcp || encoded.len() <= max_bytes.into() {
            return Some(encoded);
        }
        reply.answers.clear();
        reply.set_flags(PacketFlag::TRUNCATION);
        reply.build_bytes_vec().ok()
    }

    /// Adds the cluster's records to the reply, and follows CNAMEs. Returns the name that this has led to, if it is
    /// outside the cluster.
    fn add_cluster_records(&self, reply: &mut Packet, question: &Question) -> Option<Name<'static>> {
        let names = self.names.borrow();
        let mut name = question.qname.clone().into_owned();
        for _ in 0..MAX_CNAME_CHAIN {
            let text = name.to_string().to_ascii_lowercase();
            let Some(mut records) = names.as_ref()?.get(&text).cloned().or_else(|| pod_record(&text)) else {
                if text != CLUSTER_DOMAIN && !text.ends_with(&format!(".{CLUSTER_DOMAIN}")) {
                    return Some(name);
                }
                *reply.rcode_mut() = RCODE::NameError;
                return None;
            };
            fastrand::shuffle(&mut records);
            let all = records
                .iter()
                .map(|record| ResourceRecord::new(name.clone(), CLASS::IN, TTL_SECONDS, record_data(record)));
            reply.answers.extend(
                all.filter(|record| record.match_qtype(question.qtype) || record.rdata.type_code() == TYPE::CNAME),
            );
            match records.first() {
                Some(Record::Alias(target)) if question.qtype != QTYPE::TYPE(TYPE::CNAME) => name = dns_name(target),
                _ => return None,
            }
        }
        *reply.rcode_mut() = RCODE::ServerFailure;
        None
    }

    /// Adds the upstream server's records for the target of a CNAME.
    async fn add_upstream_records(&self, reply: &mut Packet<'_>, question: Question<'_>) -> Option<()> {
        let mut query = Packet::new_query(fastrand::u16(..));
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        query.questions.push(question);
        let response = self.query_upstream(&query.build_bytes_vec().ok()?, Protocol::Udp).await?;
        let response = Packet::parse(&response).ok()?;
        *reply.rcode_mut() = response.rcode();
        reply.answers.extend(response.answers.into_iter().map(ResourceRecord::into_owned));
        Some(())
    }

    /// Sends a query to the upstream server, and returns its response.
    async fn query_upstream(&self, query: &[u8], protocol: Protocol) -> Option<Vec<u8>> {
        let server = self.upstream?;
        let exchange = async {
            if protocol == Protocol::Tcp {
                let mut stream = TcpStream::connect(server).await?;
                write_message(&mut stream, query).await?;
                return read_message(&mut stream).await;
            }
            let any: IpAddr =
                if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            let socket = UdpSocket::bind((any, 0)).await?;
            let mut response = Vec::with_capacity(u16::MAX.into());
            socket.connect(server).await?;
            socket.send(query).await?;
            socket.recv_buf(&mut response).await.map(|_| response)
        };
        timeout(TIMEOUT, exchange).await.ok()?.ok()
    }
}

/// Resolves a name such as `10-1-2-3.NAMESPACE.pod.cluster.local`, which stands for 10.1.2.3.
fn pod_record(name: &str) -> Option<Vec<Record>> {
    let (dashed, _) = name.strip_suffix(CLUSTER_DOMAIN)?.strip_suffix(".pod.")?.split_once('.')?;
    Some(vec![Record::Address(dashed.replace('-', ".").parse().ok()?)])
}

fn dns_name(name: &str) -> Name<'static> {
    Name::new_unchecked(name).into_owned()
}

fn record_data(record: &Record) -> RData<'static> {
    match record {
        Record::Address(ip) => RData::A((*ip).into()),
        Record::Alias(target) => RData::CNAME(CNAME(dns_name(target))),
        Record::Port(port, host) => RData::SRV(SRV { priority: 0, weight: 100, port: *port, target: dns_name(host) }),
        Record::Pointer(host) => RData::PTR(PTR(dns_name(host))),
    }
}

async fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes()[..], message].concat()).await
}

#[cfg(test)]
mod tests;
