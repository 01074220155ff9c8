//! Tests of the DNS server, with a second one as its upstream server.

use super::*;

fn resolver_with(names: Vec<(&str, Vec<Record>)>, upstream: Option<SocketAddr>) -> Resolver {
    let names = names.into_iter().map(|(name, records)| (name.to_owned(), records)).collect();
    Resolver { names: watch::channel(Some(names)).1, upstream }
}

/// Sends a query, and returns the response's code and the type of each answer.
async fn describe_response(resolver: &Resolver, name: &str, r#type: TYPE, protocol: Protocol) -> String {
    let mut query = Packet::new_query(7);
    query.questions.push(Question::new(dns_name(name), r#type.into(), CLASS::IN.into(), false));
    let reply = resolver.reply(&query.build_bytes_vec().unwrap(), protocol).await.unwrap();
    let reply = Packet::parse(&reply).unwrap();
    let types: Vec<_> = reply.answers.iter().map(|answer| answer.rdata.type_code()).collect();
    format!("{:?} {types:?}{}", reply.rcode(), if reply.has_flags(PacketFlag::TRUNCATION) { " cut" } else { "" })
}

#[tokio::test]
async fn the_clusters_names_are_answered_and_others_are_forwarded() {
    let udp = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let upstream = udp.local_addr().ok();
    let address = || vec![Record::Address([10, 0, 0, 1].into())];
    tokio::spawn(resolver_with(vec![("outside.test", address())], None).serve(udp, tcp));
    let alias = |target: &str| vec![Record::Alias(target.to_owned())];
    let names = vec![
        ("web.a.svc.cluster.local", address()),
        ("near.a.svc.cluster.local", alias("web.a.svc.cluster.local")),
        ("far.a.svc.cluster.local", alias("outside.test")),
    ];
    let resolver = resolver_with(names, upstream);
    for (name, r#type, expected) in [
        ("WEB.a.svc.cluster.local", TYPE::A, "NoError [A]"),
        ("web.a.svc.cluster.local", TYPE::AAAA, "NoError []"),
        ("web.b.svc.cluster.local", TYPE::A, "NameError []"),
        ("10-1-2-3.a.pod.cluster.local", TYPE::A, "NoError [A]"),
        ("near.a.svc.cluster.local", TYPE::A, "NoError [CNAME, A]"),
        ("far.a.svc.cluster.local", TYPE::A, "NoError [CNAME, A]"),
        ("outside.test", TYPE::A, "NoError [A]"),
        ("unknown.test", TYPE::A, "ServerFailure []"),
    ] {
        assert_eq!(describe_response(&resolver, name, r#type, Protocol::Udp).await, expected, "{name}");
    }
    assert_eq!(resolver.reply(b"not a question", Protocol::Udp).await, None);
}

#[tokio::test]
async fn an_answer_too_long_for_a_datagram_is_whole_over_tcp() {
    let name = "many.a.svc.cluster.local";
    let resolver = resolver_with(vec![(name, (0..50).map(|n| Record::Address([10, 0, 0, n].into())).collect())], None);
    assert_eq!(describe_response(&resolver, name, TYPE::A, Protocol::Udp).await, "NoError [] cut");
    assert_eq!(
        describe_response(&resolver, name, TYPE::A, Protocol::Tcp).await,
        format!("NoError {:?}", [TYPE::A; 50])
    );
}
