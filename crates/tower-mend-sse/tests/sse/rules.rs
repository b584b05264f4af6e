//! The WHATWG rules, and the ways real servers use them. `decode` tries every split.

use std::time::Duration;

use tower_mend_sse::Decoder;

use crate::support::decode;

#[test]
fn a_character_split_across_chunks_stays_whole() {
    let decoded = decode("data: 那🦀\n\n");
    assert_eq!(decoded.data(), ["那🦀"]);
    assert!(decoded.frames[0].is_utf8);
}

#[test]
fn invalid_utf8_is_replaced_and_flagged() {
    let decoded = decode(b"event: \xFF\ndata: a\xE9\x82\ndata: b\n\ndata: \xEF\xBF\xBD\n\n");
    assert_eq!(decoded.data(), ["a\u{fffd}\nb", "\u{fffd}"]);
    assert_eq!(decoded.frames[0].name.as_deref(), Some("\u{fffd}"));
    assert!(!decoded.frames[0].is_utf8);
    assert!(decoded.frames[1].is_utf8);
}

#[test]
fn cr_lf_and_crlf_all_end_lines() {
    for end in ["\n", "\r", "\r\n"] {
        let wire = "data: a\ndata: b\n\ndata: {}\n\n".replace('\n', end);
        assert_eq!(decode(wire).data(), ["a\nb", "{}"]);
    }
    assert_eq!(decode("data: a\n\rdata: b\r\n\n").data(), ["a", "b"]);
}

#[test]
fn nothing_else_ends_a_line() {
    let text = "\"a\u{2028}\u{2029}\u{85}\x0B\x0Cb\"";
    assert_eq!(decode(format!("data: {text}\n\n")).data(), [text]);
}

#[test]
fn a_closing_cr_dispatches_without_waiting_for_its_lf() {
    let mut decoder = Decoder::new();
    decoder.push("data: a\r\n\r".into());
    assert_eq!(decoder.next_frame().unwrap().unwrap().data(), Some("a"));
    decoder.push("\ndata: b".into());
    let lf = decoder.next_frame().unwrap().unwrap();
    assert_eq!((lf.wire(), lf.data()), (&b"\n"[..], None));
    assert!(decoder.next_frame().unwrap().is_none());
}

#[test]
fn at_most_one_space_follows_the_colon() {
    let decoded = decode("data:{\"a\":1}\n\ndata:[DONE]\n\ndata:  two \n\ndata:\ttab\n\n");
    assert_eq!(decoded.data(), ["{\"a\":1}", "[DONE]", " two ", "\ttab"]);
}

#[test]
fn empty_data_is_still_an_event() {
    assert_eq!(
        decode("data:\n\ndata\n\ndata\ndata\n\n").data(),
        ["", "", "\n"]
    );
}

#[test]
fn comments_and_stray_blank_lines_are_frames_without_data() {
    let decoded = decode(": working\n\n\ndata: a\n:data: no\ndata: b\n\n");
    assert_eq!(decoded.data(), ["a\nb"]);
    assert_eq!(decoded.frames.len(), 3);
    assert!(decoded.frames.iter().all(|frame| !frame.has_unknown_fields));
}

#[test]
fn only_the_first_byte_order_mark_is_skipped() {
    assert_eq!(
        decode("\u{feff}data: a\n\n\u{feff}data: b\n\n").data(),
        ["a"]
    );
    assert_eq!(
        decode("\u{feff}\u{feff}data: a\n\ndata: b\n\n").data(),
        ["b"]
    );
    assert_eq!(decode("\u{feff}\n").frames.len(), 1);
}

#[test]
fn the_last_name_wins_and_does_not_carry_over() {
    let decoded = decode("event: a\ndata\nevent: b\n\ndata\n\nevent: c\nevent:\ndata\n\n");
    let names: Vec<_> = decoded
        .frames
        .iter()
        .map(|frame| frame.name.as_deref())
        .collect();
    assert_eq!(names, [Some("b"), None, None]);
}

#[test]
fn field_names_match_exactly() {
    for line in [
        "Data: a",
        "data : a",
        " data: a",
        "database: a",
        "identity",
        "{\"error\":1}",
    ] {
        let frame = &decode(format!("{line}\n\n")).frames[0];
        assert!(
            frame.has_unknown_fields && frame.data.is_none() && frame.id.is_none(),
            "{line}"
        );
    }
}

#[test]
fn the_last_event_id_lasts_until_it_is_replaced_or_cleared() {
    let last = |wire| decode(wire).last_event_id;
    assert_eq!(last("id: 1\n\ndata: a\n\n").as_deref(), Some("1"));
    assert_eq!(last("id: 1\n\nid: 2\0\n\n").as_deref(), Some("1"));
    assert_eq!(last("id: 1\n\nid: 2\n").as_deref(), Some("1"));
    assert_eq!(last("id: 1\n\nid: 2\n\n").as_deref(), Some("2"));
    assert_eq!(last("id: 1\n\nid\n\n"), None);
}

#[test]
fn retry_takes_digits_only() {
    let retry = |value| decode(format!("retry: {value}\n\n")).frames[0].retry;
    assert_eq!(retry("01500"), Some(Duration::from_millis(1500)));
    for value in [
        "",
        "+1",
        "-1",
        "1.5",
        "1 ",
        " 1",
        "1s",
        "٣",
        "18446744073709551616",
    ] {
        assert_eq!(retry(value), None, "{value:?}");
    }
}

#[test]
fn an_unterminated_event_comes_only_from_finish() {
    for wire in [
        "data: a\n\ndata: b",
        "data: a\n\ndata: b\n",
        "data: a\n\ndata: b\r\n",
    ] {
        let decoded = decode(wire);
        assert_eq!(decoded.data(), ["a"]);
        assert_eq!(decoded.rest.unwrap().data.as_deref(), Some("b"));
    }
    assert_eq!(decode("data: a\r\n\r\n").rest, None);
}

#[test]
fn debug_output_leaves_out_the_data() {
    let mut decoder = Decoder::new();
    decoder.push("data: secret\n\ndata: secret".into());
    let frame = decoder.next_frame().unwrap().unwrap();
    let shown = format!("{frame:?} {:?}", frame.to_event()) + &format!("{decoder:?}");
    assert!(!shown.contains("secret"), "{shown}");
}
