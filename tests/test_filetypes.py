from uploader.filetypes import is_binary


def test_text_is_told_from_binary_by_content():
    text = [
        b"",
        b"\x1b[0m log\r\n",
        "é".encode("latin-1"),
        "text".encode("utf-16"),
        "日本語".encode("shift-jis"),
        "é".encode()[:1],
    ]
    assert not any(map(is_binary, text))
    assert all(map(is_binary, [b"PK\x03\x04\0", b"\x80\x04\x95", bytes(100), b"\xff\xd8\xff\xe0"]))
