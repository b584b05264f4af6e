use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use http::Request;
use serde_json::Value;
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tower::ServiceExt;
use tower_mend::sse::SseBody;
use tower_mend_test::{Answer, At, Provider, Step};

use super::chromium::Chromium;
use super::*;

/// Asks as one user and follows as `reader`. Gives the text, and the event that ends the page's
/// reading.
async fn visit(provider: Provider, reader: &str) -> Result<(String, String), BoxError> {
    let app = app(Upstream::serving(&provider).await?);
    let ask = Request::put("/answers/1").header("cookie", "session=ann");
    app.clone().oneshot(ask.body(Body::from("Why?"))?).await?;
    let follow = Request::get("/answers/1").header("cookie", format!("a=b; session={reader}"));
    let response = app.clone().oneshot(follow.body(Body::empty())?).await?;
    let (mut body, mut text) = (SseBody::new(response.into_body()), String::new());
    loop {
        let event = body.next_event().await?.ok_or("no last event")?;
        if let Some(name) = event.get_name() {
            return Ok((text, format!("{name}: {}", event.data())));
        }
        text += event.data().parse::<Value>()?["text"]
            .as_str()
            .ok_or("no text")?;
    }
}

#[tokio::test]
async fn the_page_gets_one_answer_through_an_overload_and_a_cut() -> Result<(), BoxError> {
    let (text, last) = visit(Upstream::troubled(), "ann").await?;
    assert_eq!((&*text, &*last), (Upstream::ANSWER, "end: null"));
    Ok(())
}

#[tokio::test]
async fn the_page_is_told_when_the_answer_is_incomplete() -> Result<(), BoxError> {
    let steps = [Step::ok().cut(At::Text(60)), Step::error(401, "Revoked")];
    let (text, last) = visit(Provider::new(Upstream::ANSWER).steps(steps), "ann").await?;
    assert_eq!((&*text, &*last), (&Upstream::ANSWER[..60], "failed: auth"));
    Ok(())
}

#[tokio::test]
async fn another_user_cannot_follow_an_answer() -> Result<(), BoxError> {
    let (text, last) = visit(Provider::new(Upstream::ANSWER), "bob").await?;
    assert_eq!((&*text, &*last), ("", "failed: invalid_request"));
    Ok(())
}

/// Serves `app` behind a network that closes every connection while `is_up` is false.
async fn serve(app: Router, is_up: watch::Receiver<bool>) -> Result<SocketAddr, BoxError> {
    let server = TcpListener::bind("127.0.0.1:0").await?;
    let network = TcpListener::bind("127.0.0.1:0").await?;
    let (inner, outer) = (server.local_addr()?, network.local_addr()?);
    tokio::spawn(axum::serve(server, app).into_future());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = network.accept().await {
            let (mut far, mut is_up) = (TcpStream::connect(inner).await.unwrap(), is_up.clone());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = is_up.wait_for(|is_up| !is_up) => {}
                    _ = copy_bidirectional(&mut near, &mut far) => {}
                }
            });
        }
    });
    Ok(outer)
}

#[tokio::test]
#[ignore = "needs `chromium`"]
async fn in_chromium_the_page_survives_a_reload_and_a_lost_network_and_can_stop()
-> Result<(), BoxError> {
    let text: String = (0..150)
        .map(|number| format!("wave {number:03} "))
        .collect();
    let provider = Provider::new(
        Answer::from(&*text)
            .delta_size(9)
            .pace(Duration::from_millis(100)),
    );
    let (network, is_up) = watch::channel(true);
    let address = serve(app(Upstream::serving(&provider).await?), is_up).await?;
    let state =
        |words: &str| format!("document.getElementById('state')?.textContent === '{words}'");
    let (shown, ask) = (
        "document.getElementById('answer').textContent",
        "ask.click()",
    );

    let mut page = Chromium::open(&format!("http://{address}/")).await;
    page.until(&state("Ready")).await;
    page.run(ask).await;
    page.until(&format!("{shown}.includes('wave 002')")).await;
    page.reload().await;
    page.until(&format!("{shown}.includes('wave 010')")).await;
    network.send(false)?;
    page.until(&state("Reconnecting")).await;
    assert_ne!(page.run(shown).await, *text);
    network.send(true)?;
    page.until(&state("Finished: stop")).await;
    assert_eq!(page.run(shown).await, *text);
    assert_eq!(provider.request_count(), 1);

    provider.push(Step::ok().stall(At::Text(18)));
    page.run(ask).await;
    page.until(&format!("{shown} === 'wave 000 wave 001 '"))
        .await;
    page.run("document.getElementById('stop').click()").await;
    page.until(&state("Incomplete: stopped")).await;
    page.reload().await;
    page.until(&state("Incomplete: stopped")).await;
    assert_eq!(page.run(shown).await, "wave 000 wave 001 ");
    assert_eq!(
        (provider.request_count(), provider.open_responses()),
        (2, 0)
    );
    page.close().await;
    Ok(())
}
