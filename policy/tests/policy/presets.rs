use alibi_policy::presets;

use crate::parse_manifest;

#[test]
fn preset_allows_only_fixed_endpoints_and_no_provider_tools() {
    for preset in presets::ALL {
        for text in [preset.text].into_iter().chain(preset.subscription) {
            let policy =
                parse_manifest(text).unwrap_or_else(|error| panic!("{}: {error}", preset.name));
            let manifest = policy.manifest();
            assert!(manifest.network[0].credential.is_some(), "{}", preset.name);
            for rule in &manifest.network {
                assert!(rule.provider_tools.is_empty(), "{}", preset.name);
                for pattern in &rule.allow {
                    // Gemini's paths end with the model's name.
                    let fixed_part = pattern.trim_suffix("/v1beta/models/*");
                    assert!(!fixed_part.contains('*'), "{}: {pattern}", preset.name);
                    assert!(rule.credential.is_some() || pattern.starts_with("GET /"), "{pattern}");
                }
            }
            assert!(!policy.stages().is_empty() && !policy.runs_on_host());
            assert!(
                text.contains(&format!("alibi run -- {} TASK", preset.headless_command.join(" ")))
            );
        }
    }
}

#[test]
fn a_subscription_uses_the_same_image() {
    for (api_key_variant, subscription_variant) in
        presets::ALL.iter().filter_map(|preset| Some((preset.text, preset.subscription?)))
    {
        let [api_key_variant, subscription_variant] = [api_key_variant, subscription_variant]
            .map(|text| parse_manifest(text).unwrap().manifest().clone());
        assert_eq!(
            (api_key_variant.image, api_key_variant.setup),
            (subscription_variant.image, subscription_variant.setup)
        );
        assert_ne!(api_key_variant.credentials, subscription_variant.credentials);
    }
}
