//! Typed data from a model, with each mistake sent back for correction.
//!
//! `cargo run --example extract`. The scripted model first leaves out a field, then gets the sum
//! wrong, and then gets it right.

use serde::Deserialize;
use tower::{BoxError, Layer};
use tower_mend::{Call, Check, MendLayer, Report, unfenced};
use tower_mend_test::{Api, Provider, Step};

const PROMPT: &str = "Give this receipt as JSON with shop, item_cents and total_cents: \
                      Corner Cafe, tea 3.50, scone 4.25.";

#[derive(Debug, Deserialize)]
struct Receipt {
    shop: String,
    item_cents: Vec<u32>,
    total_cents: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let (receipt, report) = extract(model()).await?;
    println!("{}: {} cents", receipt.shop, receipt.total_cents);
    for attempt in &report.attempts {
        println!("{:?}: {:?}", attempt.purpose, attempt.usage);
    }
    Ok(())
}

async fn extract(http_client: Provider) -> Result<(Receipt, Report), BoxError> {
    // `Check::parses::<Receipt>()` would check the shape alone, as would `Check::schema`.
    let client = MendLayer::new()
        .validate(|validate| validate.text(Check::new(|text| read(text).map(drop))))
        .observe(|notice| eprintln!("[{notice}]"))
        .layer(http_client);

    let (mut request, call) = (Api::Chat.request(PROMPT), Call::new());
    request.extensions_mut().insert(call.clone());
    let answer = client.send(request).await?.into_body().answer().await?;
    Ok((read(answer.text())?, call.report()))
}

/// The model reads this function's errors.
fn read(text: &str) -> Result<Receipt, BoxError> {
    let receipt: Receipt = serde_json::from_str(unfenced(text))?;
    let sum: u64 = receipt.item_cents.iter().copied().map(u64::from).sum();
    if sum != receipt.total_cents {
        return Err(format!("the items add up to {sum}, not {}", receipt.total_cents).into());
    }
    Ok(receipt)
}

fn model() -> Provider {
    let start = r#"{"shop": "Corner Cafe", "item_cents": [350, 425]"#;
    Provider::new(format!("```json\n{start}, \"total_cents\": 775}}\n```")).steps([
        Step::answer(format!("{start}}}")),
        Step::answer(format!("{start}, \"total_cents\": 765}}")),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_mistake_goes_back_to_the_model() -> Result<(), BoxError> {
        let model = model();
        let (receipt, report) = extract(model.clone()).await?;
        assert_eq!(receipt.total_cents, 775);
        assert!(report.attempts.len() == 3 && report.usage_is_complete());

        let sent = |number: usize| model.received()[number].json().to_string();
        assert!(sent(1).contains("missing field `total_cents`"));
        assert!(sent(2).contains("add up to 775, not 765"));
        Ok(())
    }
}
