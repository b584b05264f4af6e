//! The gateway's own keys stay with it.

use tower_mend_gateway::Gateway;

use crate::support::options;

#[tokio::test]
async fn a_key_in_a_url_is_not_lent_to_the_network() {
    // It is bound but never served.
    for (query, starts) in [
        ("key=secret", false),
        ("alt=json&API_KEY=secret", false),
        ("k=secret", false),
        ("api-version=2025-04-01", true),
    ] {
        let route = format!("--route url=http://127.0.0.1/v1?{query}");
        for (upstream, flags) in [(query, ""), ("", &*route)] {
            let upstream = format!("http://127.0.0.1/?{upstream}");
            let options = options(&upstream, &format!("--listen 0.0.0.0:0 {flags}")).unwrap();
            let bound = Gateway::bind(&options).await;
            assert_eq!(bound.is_ok(), starts, "{upstream} {flags}");
        }
    }
}
