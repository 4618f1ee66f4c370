//! Properties of the parsers of options, policies and entries.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use redis_guard::engine::entry::{FORMAT, Found, HEADER_LEN, Header, Kind, Tag, tags_of};
use redis_guard::engine::policies::Declared;
use redis_guard::syntax::{
    self, config,
    directive::{self, Directive},
    mistakes::check_inherited_match,
    options,
    pattern::Compiler,
    policy,
    policy_file::PolicyFile,
    purge, values,
};

const UNITS: [(&str, u64); 5] = [
    ("ms", 1),
    ("s", 1_000),
    ("m", 60_000),
    ("h", 3_600_000),
    ("d", 86_400_000),
];

type Words = Vec<Vec<u8>>;

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..40)
}

/// Words that are valid somewhere, nearly valid, or noise.
fn words() -> impl Strategy<Value = Words> {
    let others =
        "WAIT BIND WITHTTL DEPTH LEASE LAG EX PX TAGS SOFT CAPACITY ERROR ; \" \"\" p:".split(' ');
    let names: Vec<&str> = others.chain(policy::OPTIONS).collect();
    let word = prop_oneof![
        4 => select(names).prop_map(Vec::from),
        3 => "[0-9]{1,2}(ms|s|m|h|d|%|)".prop_map(Vec::from),
        1 => "[-+.]?[0-9]{0,22}(ms|s|m|h|d|%|e9|)".prop_map(Vec::from),
        1 => bytes(),
    ];
    vec(word, 0..8)
}

/// Some of these options, in any order.
fn some_of(options: Vec<(&'static str, &'static str)>) -> impl Strategy<Value = Vec<[String; 2]>> {
    let sizes = 0..=options.len();
    subsequence(options, sizes)
        .prop_shuffle()
        .prop_flat_map(|chosen| {
            let with_value = |(name, value): (&'static str, &'static str)| {
                value.prop_map(move |value| [name.to_owned(), value])
            };
            chosen.into_iter().map(with_value).collect::<Vec<_>>()
        })
}

const LONG: &str = "[1-9][0-9]{0,2}(h|d)";
const SHORT: &str = "[1-5][0-9]?(ms|s|m)";
const SPAN: &str = "0|[1-5][0-9]?(ms|s|m|%)";
const COUNT: &str = "[1-9][0-9]{0,8}";

fn lifetime_options() -> Vec<(&'static str, &'static str)> {
    vec![
        ("TTL", LONG),
        ("JITTER", SPAN),
        ("STALE", LONG),
        ("AHEAD", SPAN),
    ]
}

fn policy_options() -> impl Strategy<Value = Vec<[String; 2]>> {
    let others = vec![
        ("NULLTTL", LONG),
        ("HOLD", SHORT),
        ("BACKOFF", SHORT),
        (
            "MATCH",
            r#"([a-c ;"'#é\n\x00]|\\d\+|\\\\|\\xff|\[\^;\]){0,6}"#,
        ),
        ("MAXNULLS", COUNT),
        ("MAXLOADS", COUNT),
        ("RATE", COUNT),
        ("BREAKER", "[1-9][0-9]?%"),
        ("COOLDOWN", SHORT),
    ];
    some_of([lifetime_options(), others].concat())
}

fn prefix() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        bytes(),
        r#"[a:;"'*# \\x0]{0,5}|ttl|MATCH"#.prop_map(Vec::from)
    ]
}

fn header() -> impl Strategy<Value = Header> {
    let kind = select(vec![Kind::Placeholder, Kind::Value, Kind::Null]);
    let time = || 0..1_u64 << 48;
    (kind, any::<u64>(), time(), time(), time()).prop_map(
        |(kind, generation, refresh_at, fresh_until, usable_until)| Header {
            is_tagged: false,
            kind,
            generation,
            refresh_at,
            fresh_until,
            usable_until,
        },
    )
}

fn declared() -> impl Strategy<Value = Declared> {
    let settings = policy_options().prop_map(|options| policy::parse(&options.concat()).unwrap());
    let is_accepted = |declared: &Declared| {
        let accepts = |(prefix, settings)| {
            let options = policy::describe(settings);
            let words = options.iter().flat_map(|(name, value)| [*name, value]);
            policy::parse_command(
                prefix,
                &Vec::from_iter(["LITERAL"].into_iter().chain(words)),
            )
            .is_ok()
        };
        config::each(declared).all(accepts) && check_inherited_match(config::each(declared)).is_ok()
    };
    btree_map(prefix().prop_map(Box::from), settings, 0..5)
        .prop_filter("no pattern starts with its prefix", is_accepted)
}

fn any_duration(text: &str) -> Option<u64> {
    values::duration("TTL", text.as_bytes(), 0..=u64::MAX).ok()
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_duration_is_its_number_times_its_unit_and_never_wraps(
        number in (any::<u64>(), 0..64_u64).prop_map(|(bits, shift)| bits >> shift),
        (unit, scale) in select(&UNITS[..]),
    ) {
        prop_assert_eq!(any_duration(&format!("{number}{unit}")), number.checked_mul(scale));
    }

    #[test]
    fn a_duration_survives_being_shown(number in 0..100_000_u64, (_, scale) in select(&UNITS[..])) {
        prop_assert_eq!(any_duration(&values::duration_text(number * scale)), Some(number * scale));
    }

    #[test]
    fn a_duration_with_a_missing_unit_or_anything_extra_is_refused(
        text in r"[1-9][0-9]{0,9}|[^0-9][0-9]{1,3}s|[0-9]{1,3}[ .,_e][0-9]{0,3}s|[0-9]{1,3}(ms|s|h|d)[ -~]",
    ) {
        prop_assert_eq!(any_duration(&text), None);
    }

    #[test]
    fn a_count_is_accepted_exactly_inside_its_range(count in 0..40_u64, least in 0..20_u64, most in 20..40_u64) {
        let parsed = values::count("RATE", count.to_string().as_bytes(), least..=most);
        prop_assert_eq!(parsed.ok(), (least..=most).contains(&count).then_some(count));
    }

    #[test]
    fn any_words_give_a_result_or_one_short_printable_line(words in words()) {
        let errors = [
            options::get(&words).err(),
            options::mget(&words).err(),
            options::setj(&words).err(),
            options::setnull(&words).err(),
            options::renew(&words).err(),
            options::fail(&words).err(),
            options::gate_begin(b"p:", &words).err(), options::listen(&words).err(),
            words.first().and_then(|_| purge::tags(&words).err()),
            purge::is_soft(&words).err(),
            policy::parse(&words).err(),
            config::parse(&words.join(&b' '), Compiler::for_command([])).err(),
        ];
        for syntax::Error(message) in errors.into_iter().flatten() {
            prop_assert!(message.starts_with("ERR ") && message.len() < 1_000, "{message}");
            prop_assert!(message.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{message:?}");
        }
    }

    #[test]
    fn the_order_and_case_of_options_do_not_matter(options in some_of(lifetime_options())) {
        let reversed: Vec<String> =
            options.iter().rev().flat_map(|[name, value]| [name.to_lowercase(), value.clone()]).collect();
        prop_assert_eq!(options::setj(&reversed), Ok(options::setj(&options.concat()).unwrap()));
    }

    #[test]
    fn mget_takes_exactly_numkeys_keys_whatever_they_spell(mut keys in words()) {
        keys.push("BIND".into());
        let words = [vec![keys.len().to_string().into()], keys.clone(), vec!["WITHTTL".into()]].concat();
        let (found, options, _) = options::mget(&words).unwrap();
        prop_assert_eq!(found, keys);
        prop_assert!(options.with_ttl && !options.bind);
    }

    #[test]
    fn tags_are_exactly_numtags_words_whatever_they_spell(mut tags in words()) {
        tags.push("SOFT".into());
        let counted = [vec![tags.len().to_string().into()], tags.clone()].concat();
        prop_assert_eq!(purge::tags(&counted), Ok((&tags[..], false)));
        let put = [vec!["TAGS".into()], counted, vec!["LAG".into(), "1s".into()]].concat();
        let (options, hashed) = options::setj(&put).unwrap();
        prop_assert_eq!((options.lag, hashed), (Some(1000), purge::hashed(&tags)));
    }

    #[test]
    fn a_repeated_or_unfinished_option_is_refused_by_name(options in policy_options()) {
        for option in &options {
            for extra in [&option[..], &option[..1]] {
                let error = policy::parse(&[&options.concat(), extra].concat()).unwrap_err();
                prop_assert!(error.message().starts_with(&option[0]), "{error:?}");
            }
        }
    }

    #[test]
    fn a_policy_describes_exactly_the_options_that_it_was_given(options in policy_options()) {
        let settings = policy::parse(&options.concat()).unwrap();
        let described = policy::describe(&settings);
        prop_assert_eq!(described.len(), options.len());
        let words: Vec<&str> = described.iter().flat_map(|(name, value)| [*name, value]).collect();
        prop_assert_eq!(policy::parse(&words), Ok(settings));
    }

    #[test]
    fn any_policies_survive_the_configuration_line(declared in declared()) {
        let line = config::render(config::each(&declared));
        prop_assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line:?}");
        prop_assert_eq!(config::parse(line.as_bytes(), Compiler::for_command([])), Ok(declared));
    }

    #[test]
    fn a_saved_line_reads_back_as_its_value(value in "[ -~]{0,40}") {
        let read = Directive::parse(directive::render("name", &value).as_bytes());
        prop_assert_eq!((read.value, read.lost_escape), (value.into_bytes(), None));
    }

    #[test]
    fn any_policies_survive_being_saved_over_any_others(old in declared(), new in declared()) {
        let read = |text| PolicyFile::parse(text, Compiler::for_start_up()).unwrap();
        let first = read(b"# kept").with(&old);
        let second = read(&first).with(&new);
        prop_assert!(second.starts_with(b"# kept"));
        prop_assert_eq!((read(&first).policies, read(&second).policies), (old, new));
    }

    #[test]
    fn an_entry_gives_back_its_header_and_value(header in header(), value in bytes()) {
        let stored = [&header.encode()[..], &value].concat();
        prop_assert_eq!(Found::decode(&stored), (Found::Entry(header), &value[..]));
    }

    #[test]
    fn a_tagged_entry_gives_back_its_tags_too_unless_they_are_cut(
        header in header(), tags in vec(any::<Tag>(), 1..300), value in bytes(), cut in 1..9_usize,
    ) {
        let header = Header { is_tagged: true, ..header };
        let head = header.encode_with(&tags);
        let stored = [&head[..], &value].concat();
        prop_assert_eq!(Found::decode(&stored), (Found::Entry(header), &value[..]));
        prop_assert_eq!(tags_of(&stored), tags);
        prop_assert_eq!(Found::decode(&head[..head.len() - cut]).0, Found::Damaged);
    }

    #[test]
    fn text_is_never_taken_for_an_entry(text in ".{0,60}") {
        prop_assert_eq!(Found::decode(text.as_bytes()), (Found::Plain, text.as_bytes()));
    }

    #[test]
    fn a_cut_header_is_never_served_as_a_value(header in header(), length in 4..HEADER_LEN) {
        prop_assert_eq!(Found::decode(&header.encode()[..length]).0, Found::Damaged);
    }

    #[test]
    fn a_newer_format_is_recognized_whatever_follows_it(format in FORMAT + 1.., rest in bytes()) {
        let stored = [&Header::placeholder(0).encode()[..4], &[format], &rest].concat();
        prop_assert_eq!(Found::decode(&stored).0, Found::Newer(format));
    }
}
