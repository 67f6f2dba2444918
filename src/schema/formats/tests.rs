use super::*;

#[test]
fn each_format_takes_what_kubernetes_takes() {
    let table: &[(&str, &[&str], &[&str])] = &[
        ("bsonobjectid", &["507f1f77bcf86cd799439011"], &["507f"]),
        ("uri", &["https://a.b:80/c?%", "/a", "mailto:x", "h://[::1]"], &["", "a/b", "h://a b", "h://a:x", "/%zz"]),
        ("email", &["a@b", "A B <a@b.c>", "\"a b\"@c", "a@b (c)"], &["a", "a@", "a..b@c", "a@b, c@d"]),
        ("hostname", &["a", "a-b", "ab-c.example", "é.fr"], &["", "ab-c", "a.b", "-a.com", "a_b.com", "1.2.3.4"]),
        ("ipv4", &["1.2.3.4", "01.2.3.004", "::ffff:1.2.3.4"], &["1.2.3", "256.1.1.1", "::1"]),
        ("ipv6", &["::1", "::ffff:1.2.3.4"], &["1.2.3.4", "fe80::1%eth0"]),
        ("cidr", &["10.0.0.1/8", "::/128", "010.0.0.0/08"], &["10.0.0.0", "10.0.0.0/33"]),
        ("mac", &["01:02:03:04:05:ab", "0102.0304.05ab"], &["01:02:03:04:05", "01:02-03:04:05:06"]),
        ("uuid", &["A8098C1AF86E11DABD1A00112444BE1E"], &["a8098c1a", "-a8098c1af86e11dabd1a00112444be1e"]),
        ("uuid4", &["025b0d74-00a2-4048-bf57-227c5111bb34"], &["025b0d74-00a2-4048-cf57-227c5111bb34"]),
        ("isbn", &["0321751043", "978-0321751041", "080442957X"], &["0321751044", "978-0321751042"]),
        ("creditcard", &["4111-1111-1111-1111"], &["4111-1111-1111-1112", "0000000000000000"]),
        ("ssn", &["111-11 1111"], &["111111111"]),
        ("hexcolor", &["#fff", "A0B1C2"], &["#ffff"]),
        ("rgbcolor", &["rgb(0, 10,255)"], &["rgb(0,0,256)", "rgb(01,0,0)", "rgb(0,0)"]),
        ("byte", &["YQ==", "YWJj"], &["", "YQ", "Y===", "a-b_"]),
        ("date", &["2024-02-29"], &["2023-02-29", "2024-2-9"]),
        ("date-time", &["2024-01-02t03:04:05.6z", "2024-01-02T03:04:05+99:00"], &["2024-01-02T03:04:05", ""]),
        ("duration", &["0", "1h30m", "about 3 days"], &["", "1", "3 years"]),
    ];
    for (format, good, bad) in table {
        for text in good.iter().chain(*bad) {
            assert_eq!(check(format, text), Some(good.contains(text)), "{format} {text:?}");
        }
    }
    assert_eq!(check("int32", "x"), None);
}

#[test]
fn times_and_durations_parse_to_their_values() {
    for (text, milliseconds) in [("-1.5h", -5_400_000), ("1m.5s", 60_500), ("1w 2 Days", 777_600_000)] {
        assert_eq!(parse_duration(text).map(|span| span.as_millis()), Some(milliseconds), "{text}");
    }
    for (text, milliseconds) in
        [("1970-01-01T01:00:00.25+01:00", Some(250)), ("1970-01-01T0:00:01", Some(1000)), ("1970-01-01", None)]
    {
        assert_eq!(parse_date_time(text).map(|moment| moment.as_millisecond()), milliseconds, "{text}");
    }
    assert_eq!(parse_date("1970-01-02").map(|moment| moment.as_second()), Some(86_400));
}
