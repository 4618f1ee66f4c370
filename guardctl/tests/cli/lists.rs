//! A list as people save it gives the same gate as a clean one, or a message that names the cause.

use guard_testkit::Server;

use crate::support::{Ran, ctl, verdict};

fn sync(server: &Server, options: &str, list: &[u8]) -> Ran {
    ctl(
        server,
        &format!(
            "gate sync user: --error 0.000000001 --capacity 100 --static --file - --json {options}"
        ),
    )
    .feed(list)
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_saved_list_gives_the_same_gate_as_a_clean_one() {
    let server = Server::start();
    let same = |options: &str, list: &[u8]| {
        let shown = list.escape_ascii();
        assert_eq!(
            sync(&server, options, list).exits(0).json()["ids"],
            3,
            "{shown}"
        );
        for key in ["user:1", "user:007", "user:é3"] {
            assert_eq!(verdict(&server, key), "pass", "{key} of {shown}");
        }
    };
    for (options, list) in [
        ("", "1\n007\né3\n"),
        ("", "1\r\n007\r\né3"),
        ("", "1\r007\ré3\r"),
        ("", "\u{feff}1\n007\n\u{feff}é3\n"),
        ("", "\n \n1\n\n007\n\t\né3\n\n"),
        ("", "\"1\"\n'007'\n \"é3\" \n"),
        ("", " 1\t\n007\u{a0}\né3 \n"),
        ("", "1,,\n007,\n,,\né3\n"),
        ("--column id", "id\n1\n007\né3\n"),
        (
            "--column id",
            "\u{feff}\"ID\",name\r\n1,a\r\n007,\"b,\r\nc\"\r\né3,d\r\n",
        ),
        ("--column id", ";\nname; id \na,b;1\n;\nb;007\nc;é3\n"),
        ("--column id", "name\tid\na\t1\nb\t007\nnone\t\nc\té3\n"),
        ("--column id", "Users\nid,name\n1,a\n007,b\né3,c\n"),
        ("--column id", "Users\nid\n1\n007\né3\n"),
        (
            "--column id",
            "All users, by id\r\rname;id\ra;1\rb;007\rc;é3\r",
        ),
        (
            "--column id",
            "Users,\nExported,2026-01-31\n,\nname,id\na,1\nb,007\nc,é3\n",
        ),
        (
            "--column id",
            "\"Users\nof the shop\",\nid,name\n1,a\n007,b\né3,c\n",
        ),
        (
            "--column id",
            "# columns: name, id\n#v2\nid,name\n1,a\n007,b\né3,c\n",
        ),
        (
            "--column id",
            "\u{feff}sep=;\r\nid;a,b,c\r\n1;x\r\n007;y\r\né3;z\r\n",
        ),
        (
            "--column id",
            "\"sep=^\"\nUsers\nname^id\na^1\nb^007\nc^é3\n",
        ),
        ("--column id", "#,id\n1,1\n2,007\n#,id\n1,é3\n"),
        ("--column id", "\"full\nname\",id\na,1\nb,007\nc,é3\n"),
        ("--column 1", "sep=;\n1;a,b,c\n007;d\né3;e\n"),
        ("", "sep=,\n1\n007\né3\n"),
        ("--column 2", "a|1\nb|007\nc|é3\n"),
    ] {
        same(options, list.as_bytes());
    }
    same("", &utf16("\u{feff}1\r\n007\r\né3\r\n"));
}

#[test]
fn a_doubtful_list_is_refused_with_its_cause() {
    let server = Server::start();
    let cases: &[(&str, &[u8], &str)] = &[
        ("", b"id\n1\n2\n", "looks like a header: pass --column id"),
        ("", b"customer\n1\n2\n", "pass --column customer"),
        ("", b"user_id\n", "looks like a header"),
        ("", b"1,ann\n2,bob\n", "row 1: it has 2 columns"),
        ("", b"1;ann\n2;bob\n", "several columns"),
        ("", b"1 2 3\n", "several values"),
        ("", b"1\n2\n(2 rows)\n", "row 3"),
        (
            "",
            b"1\r\n2\r\n1.23E+11\r\n",
            "row 3: \"1.23E+11\" was rounded",
        ),
        ("", b"1.0\n2.0\n", "written as a decimal"),
        ("", b"\"1,234\"\n", "thousands separators"),
        ("", b"=\"007\"\n", "formula"),
        ("", b"1\n\"2\n3\n4\n", "open quote"),
        ("", b"1\nJos\xe9\n", "not UTF-8"),
        ("", b"1\0\n\x002\0\n\0", "invisible character"),
        ("", b"user:1\n", "looks like a key"),
        (
            "--column id",
            b"Users\nkey,name\n1,a\n",
            "has no column named id",
        ),
        (
            "--column id",
            b"AU,Australia\nID,Indonesia\nUS,USA\n",
            "row 1 looks like data",
        ),
        ("--column id", b"en\nid\nfr\n", "row 1 looks like data"),
        (
            "--column id",
            b"Sorted by,id\nid,name\n1,a\n",
            "both name the column",
        ),
        ("--column id", b"id,id\n1,2\n", "two columns named id"),
        ("--column id", b"name,id\nann,1\nbob", "cut short"),
        ("--column id", b"name,id\nLee, Ann,1\n", "not quoted"),
        ("--column id", b"id,name\n1,\"ann\n2,bob\n3,cy\n", "quote"),
        (
            "--column id",
            b"id,name\n1,\"ann\n2,bob\n3,\"cy\n",
            "swallowed",
        ),
        ("--column 3", b"a,1\n", "1 to 2"),
    ];
    for (options, list, cause) in cases {
        sync(&server, options, list).exits(4).says(cause);
        assert_ne!(verdict(&server, "user:absent"), "reject");
    }
    sync(&server, "--column id", b"id,name\n")
        .exits(5)
        .says("empty");
    sync(&server, "", &vec![b'7'; 70_000])
        .exits(4)
        .says("64 KiB");
}

#[test]
fn names_and_addresses_are_not_taken_for_mistakes() {
    let list = b"ann\nbob-7\nann@example.com\no'neil\n192.168.100.200\n1.5\n";
    assert_eq!(sync(&Server::start(), "", list).exits(0).json()["ids"], 6);
}

#[test]
fn verbatim_takes_each_line_as_it_is() {
    let server = Server::start();
    sync(&server, "--verbatim", b"id\r\n a,\"b\" \n\n1.0\n\xff\n|\n").exits(0);
    for id in [&b"id"[..], b" a,\"b\" ", b"1.0", b"\xff", b"|"] {
        assert_eq!(
            verdict(&server, [b"user:", id].concat()),
            "pass",
            "{}",
            id.escape_ascii()
        );
    }
}

#[test]
fn spaces_and_quotes_that_were_trimmed_may_be_part_of_the_id() {
    let server = Server::start();
    let ids = ["\"Heroes\"", "'tis'", " lead", "trail "];
    for newline in ["\n", "\r\n"] {
        let sealed = sync(&server, "", ids.join(newline).as_bytes()).exits(0);
        assert_eq!(sealed.json()["ids"], 4);
        for id in ids.iter().chain(&["Heroes", "tis", "lead", "trail"]) {
            assert_eq!(verdict(&server, format!("user:{id}")), "pass", "{id}");
        }
        assert_eq!(verdict(&server, "user:lead "), "reject");
    }
}

#[test]
fn a_template_that_repeats_the_prefix_is_refused() {
    let server = Server::start();
    for id in ["app:user:{id}", "user:{id}"] {
        let sync = ctl(&server, "gate sync app:user: --command true").opt("--id", id);
        sync.run().exits(2).says("give only what follows");
    }
}
