import json
import os
import random

import pytest

from uploader.credentials.known import in_assignments, in_variables, own_credentials

HEX = random.Random(1).randbytes(20).hex()
UUID = "-".join([HEX[:8], HEX[8:12], HEX[12:16], HEX[16:20], HEX[20:32]])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WANDB_API_KEY", HEX),
        ("WANDB_API_KEY", "0123456789abcdef" * 2),
        ("wandb_api_key", HEX),
        ("KAGGLE_KEY", HEX[:32]),
        ("OPENAI_API_KEY_2", HEX),
        ("CLEARML_API_SECRET_KEY", HEX),
        ("AWS_SECRET_ACCESS_KEY", "/J" + HEX[:38]),
        ("SMTP_PASSWORD", "$uperS3cret!9x"),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", HEX),
        ("JUPYTER_TOKEN", UUID),
        ("MLFLOW_TRACKING_PASSWORD", "tr0ub4dor&3"),
        ("PGPASSWORD", "correct-horse"),
        ("ALERT_WEBHOOK_URL", "https://chat.test/hooks/" + HEX),
    ],
)
def test_the_value_of_a_credential_is_known(name, value):
    assert {each.text.decode() for each in in_variables({name: value})} == {value}
    for spelling in (
        f"{name}={value}",
        f'export {name} = "{value}"\r\n',
        f"--{name.replace('_', '-')}={value}",
        f"train --fast --{name} {value} --seed 1",
    ):
        assert {each.text.decode() for each in in_assignments([spelling])} == {value}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAX_TOKENS", "1000000000000000"),
        ("PAD_TOKEN", "<|reserved_special_token_0|>"),
        ("PAD_TOKEN", "[extra_padding_token]"),
        ("EOS_TOKEN", "end_of_the_generation"),
        ("TOKENIZER", "meta-llama/Llama-3.1-8B-Instruct"),
        ("METRIC_KEY", "eval_accuracy_top1_balanced"),
        ("MODEL_KEY", "Llama3Instruct8B"),
        ("PASS_AT_K_TASK", "HumanEvalPlus"),
        ("COMET_EXPERIMENT_KEY", HEX[:32]),
        ("IMAGE_PULL_SECRET", "registry-credentials-prod"),
        ("OPENAI_API_KEY", "not-needed-for-local-server"),
        ("SORT_KEY", "validationLossPerToken"),
        ("S3_KEY", "runs/20260101120000/model.safetensors"),
        ("OPENAI_API_KEY", "sk-no-key-required"),
        ("OPENAI_API_KEY", "token-abc123"),
        ("OPENAI_API_KEY", "put-your-api-key-here-first"),
        ("GPG_KEY", HEX.upper()),
        ("PUBLIC_KEY", "ssh-ed25519 " + HEX),
        ("CACHE_KEY", HEX),
        ("SSH_AUTH_SOCK", "/tmp/ssh-" + HEX),
        ("HF_TOKEN_PATH", "/secrets/" + HEX),
        ("POSTGRES_PASSWORD", "postgres"),
        ("PWD", "/workspace/run-1"),
        ("FORWARD_PASS", "second_half"),
        ("GIT_COMMIT", HEX),
    ],
)
def test_a_setting_is_no_credential(name, value):
    assert in_variables({name: value}) == set()


def test_a_password_in_a_url_is_known():
    [found] = in_variables({"DATABASE_URL": "postgres://me:tr0ub4dor@db.test/runs"})
    assert (found.text, "tr0ub4dor" in repr(found)) == (b"me:tr0ub4dor", False)


def test_a_password_is_known_as_json_spells_it_and_in_a_connection_string():
    password = 'tr0ub"ädor&3'
    assert any(each.text in json.dumps(password).encode() for each in in_variables({"DB_PASS": password}))
    [found] = in_variables({"STORAGE_CONNECTION_STRING": f"AccountName=lab;AccountKey={HEX};Suffix=test"})
    assert found.text == HEX.encode()


def test_netrc_and_the_dotenv_of_the_working_folder_are_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NETRC", os.fspath(tmp_path / "netrc"))
    (tmp_path / "netrc").write_text(f"machine api.wandb.ai\n  login user\n  password {HEX}\n")
    (tmp_path / ".env").write_text(f"\ufeffJUDGE_API_KEY={json.dumps(UUID)}\r\nSEED=1234567890123\r\n")
    assert {HEX.encode(), UUID.encode()} <= {each.text for each in own_credentials()}
