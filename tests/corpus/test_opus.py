"""Every download here is from a server on loopback. The archives' text is model-written."""

import gzip
import io
import logging
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paths import SAMPLE
from small_runs import OVERRIDES, assert_success, get_error_line, read_metrics

from ndam_lightning import DataSettings, NdamError
from ndam_lightning.corpus import opus, opus_archive
from ndam_lightning.corpus.discovery import CorpusDirectory
from ndam_lightning.corpus.loader import read_corpus
from ndam_lightning.corpus.opus_archive import RELEASES, Archive, find_archives
from ndam_lightning.support.cache import Cache

PAIRS = 200


def make_numbered_pairs(domain, count=PAIRS):
    return [(f"{domain} Satz {number}", f"{domain} sentence {number}") for number in range(count)]


def zip_sides(german, english):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("Corpus.de-en.de", german)
        archive.writestr("Corpus.de-en.en", english)
        archive.writestr("Corpus.de-en.ids", "")
        archive.writestr("LICENSE", "terms")
    return data.getvalue()


def zip_pairs(pairs):
    return zip_sides(*("".join(f"{line}\n" for line in side) for side in zip(*pairs, strict=True)))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        domain = self.path.strip("/")
        self.server.requested_domains.append(domain)
        body, fault = self.server.bodies.get(domain), self.server.faults.get(domain)
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        if fault != "cut, length unknown":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault else body)
        if fault == "stalled":
            self.server.finished.wait()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requested_domains, server.faults, server.finished = [], {}, threading.Event()
        server.bodies = {domain: zip_pairs(make_numbered_pairs(domain)) for domain in RELEASES}
        address = f"http://127.0.0.1:{server.server_port}"
        index = {domain: Archive(domain, f"{address}/{domain}", 5_000_000, PAIRS) for domain in RELEASES}

        def open_on_loopback(url, timeout):
            assert urlsplit(url).hostname == "127.0.0.1"
            return build_opener(ProxyHandler({})).open(url, timeout=timeout)

        monkeypatch.setattr(opus, "find_archives", lambda *_: index)
        monkeypatch.setattr(opus_archive, "urlopen", open_on_loopback)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


def download_domains(cache, **values):
    return opus.download_corpora(DataSettings.parse({"opus": True, "source": "en", "target": "de"} | values), cache)


def read_stored_pairs(directory, split="train"):
    sides = (gzip.decompress((directory / f"{split}.{language}.gz").read_bytes()) for language in ("de", "en"))
    return list(zip(*(side.decode().split("\n")[:-1] for side in sides), strict=True))


@pytest.mark.parametrize(
    ("languages", "domains", "talks"),
    [
        (("ar", "en"), {"ted", "qed", "news", "un", "crawl"}, 152_838),
        (("de", "en"), set(RELEASES), 143_836),
        (("en", "fr"), set(RELEASES), 160_420),
    ],
)
def test_the_librarys_index_has_every_release(cache, languages, domains, talks):
    archives = find_archives(languages, cache)
    assert set(archives) == domains >= set(opus._PAPERS_DOMAINS[languages])
    assert archives["ted"].pair_count == talks
    assert 10e6 < archives["ted"].size < 13e6
    for domain, archive in archives.items():
        corpus, release = RELEASES[domain]
        assert archive.url.startswith("https://")
        assert archive.url.endswith(f"/OPUS-{corpus}/{release}/moses/{'-'.join(languages)}.txt.zip")


def test_an_odd_language_code_is_refused(cache):
    with pytest.raises(NdamError, match="language codes such as"):
        find_archives(("de", "en us"), cache)


@pytest.mark.parametrize(("code", "expected"), [("deu", "de"), ("GER", "de"), ("pt-br", "pt_BR"), ("tl", "tl")])
def test_language_codes_are_converted_to_opus_codes(code, expected):
    assert opus._get_opus_code(code) == expected


def test_three_letter_codes_read_the_same_download(server, cache):
    settings = download_domains(cache, source="eng", target="deu", out_domains=[])
    assert settings.directory == download_domains(cache, out_domains=[]).directory
    assert CorpusDirectory.from_settings(settings).find_split_files("ted", "train").target.path.name == "train.de.gz"


def test_default_domains_are_downloaded_after_logging_their_size(server, cache, caplog):
    with caplog.at_level(logging.INFO, "ndam_lightning"):
        settings = download_domains(cache)
    assert server.requested_domains == ["ted", "news", "europarl", "crawl"]
    assert "Downloading 20 MB" in caplog.messages[0]
    assert not settings.opus
    assert read_stored_pairs(settings.directory / "news") == make_numbered_pairs("news")
    assert read_stored_pairs(settings.directory / "ted") == make_numbered_pairs("ted")[:190]
    assert read_stored_pairs(settings.directory / "ted", "test") == make_numbered_pairs("ted")[190:]
    assert (settings.directory / "news" / "LICENSE").read_text() == "terms"
    assert not list(cache.root.rglob("*.zip"))


def test_only_what_is_asked_for_is_fetched_and_only_once(server, cache):
    download_domains(cache, out_domains=[])
    assert server.requested_domains == ["ted"]
    directory = download_domains(cache, source="de", target="en", in_domain="UN", out_domains=["Ted"]).directory
    assert server.requested_domains == ["ted", "un"]
    assert sorted(path.name for path in directory.iterdir() if path.is_dir()) == ["ted", "un"]
    assert read_stored_pairs(directory / "ted") == make_numbered_pairs("ted")


def test_a_domain_named_in_files_is_read_in_place_of_a_download(server, cache):
    files = {"clinic": [SAMPLE / "en-de" / "health" / f"train.{language}" for language in ("en", "de")]}
    corpus = read_corpus(download_domains(cache, files=files, in_domain="clinic", out_domains=["ted"]), cache)
    assert server.requested_domains == ["ted"]
    assert (corpus.in_domain, corpus.out_domains) == ("clinic", ["ted"])
    assert corpus.train["ted"].bitext.pair_count == PAIRS


def test_big_domains_are_sampled_in_order_whatever_the_seed(cache, monkeypatch):
    monkeypatch.setattr(opus, "SAMPLE_PAIRS", 50)
    directory = download_domains(cache, out_domains=["un"]).directory
    sample = read_stored_pairs(directory / "un")
    assert len(sample) == 50
    assert sample == [pair for pair in make_numbered_pairs("un") if pair in sample]
    assert 15 < len(set(sample) & set(make_numbered_pairs("un", 100))) < 35
    assert len(read_stored_pairs(directory / "ted")) == 190
    assert download_domains(cache, out_domains=["un"], seed=7, max_out_pairs=10).directory == directory
    larger = read_stored_pairs(download_domains(cache, out_domains=["un"], max_out_pairs=80).directory / "un")
    assert len(larger) == 80
    assert set(sample) < set(larger)


def test_no_domain_trains_on_a_test_line(server, cache):
    server.bodies["qed"] = zip_pairs([("Anders übersetzt", "TED: sentence 199!"), ("Eins", "One")])
    assert read_stored_pairs(download_domains(cache, out_domains=["qed"]).directory / "qed") == [("Eins", "One")]


_LINE = st.lists(st.sampled_from([b"a", b"b", b" ", b"\r", b"\xff", "\u2028".encode(), "\x85é".encode()]), max_size=4)


@given(st.lists(st.tuples(_LINE.map(b"".join), _LINE.map(b"".join))), st.sampled_from([b"\n", b"\r\n"]))
def test_unusable_pairs_are_dropped_without_misaligning_the_sides(pairs, end):
    pairs = [*pairs, (b"long" * 6000, b"lang"), (b"Ende", b"end")]
    data = zip_sides(*(end.join(side) for side in zip(*pairs, strict=True)))
    actual = opus_archive._read_translations(zipfile.ZipFile(io.BytesIO(data)), ("de", "en"), Archive("", "", 0, 0))
    text = [
        (source.decode().strip(), target.decode().strip())
        for source, target in pairs[:-2]
        if b"\xff" not in source + target
    ]
    assert list(actual) == [*(pair for pair in text if all(pair) and pair[0] != pair[1]), ("Ende", "end")]


def flip_bit(data):
    return data[:200] + bytes([data[200] ^ 0x10]) + data[201:]


VALID_ARCHIVE = zip_pairs(make_numbered_pairs("news"))


@pytest.mark.parametrize(
    ("fault", "body", "message"),
    [
        ("cut", VALID_ARCHIVE, "the connection was cut after"),
        ("cut, length unknown", VALID_ARCHIVE, "arrived damaged"),
        ("stalled", VALID_ARCHIVE, "timed out"),
        (None, None, "404"),
        (None, b"<html>Please sign in</html>", "arrived damaged"),
        (None, flip_bit(VALID_ARCHIVE), "arrived damaged"),
        (None, zip_sides("eins\nzwei\n", "one\n"), "different line counts"),
        (None, zip_sides("", ""), "no translated pairs"),
        (None, VALID_ARCHIVE.replace(b"de-en.de", b"de-en.fr"), r"0 files named \*.de"),
    ],
    ids=[
        "cut",
        "cut-unannounced",
        "stalled",
        "missing",
        "web-page",
        "flipped-bit",
        "uneven",
        "empty",
        "other-language",
    ],
)
def test_a_failure_leaves_nothing_and_the_next_run_recovers(server, cache, monkeypatch, fault, body, message):
    download_domains(cache, out_domains=[])
    server.faults["news"], server.bodies["news"] = fault, body
    with monkeypatch.context() as patch:
        if fault == "stalled":
            patch.setattr(opus_archive, "TIMEOUT_SECONDS", 0.2)
        with pytest.raises(NdamError, match=message) as caught:
            download_domains(cache, out_domains=["news"])
    assert "/news" in str(caught.value)
    assert all(entry.complete and "news" not in entry.description for entry in cache.list_entries())
    server.faults["news"], server.bodies["news"] = None, VALID_ARCHIVE
    assert read_stored_pairs(download_domains(cache, out_domains=["news"]).directory / "news") == make_numbered_pairs(
        "news"
    )
    assert server.requested_domains == ["ted", "news", "news"]


def test_mistakes_are_refused_before_any_download(server, cache, tmp_path):
    with pytest.raises(NdamError, match=r"no domain 'wiki' for de-en; it has ted, qed"):
        download_domains(cache, out_domains=["news", "wiki"])
    with pytest.raises(NdamError, match="root"):
        download_domains(cache, root=tmp_path)
    assert not server.requested_domains


def serve_the_sample(server):
    for domain in "ted", "news":
        sides = ((SAMPLE / "en-de" / domain / f"train.{language}").read_bytes() for language in ("de", "en"))
        server.bodies[domain] = zip_sides(*sides)


@pytest.mark.slow
def test_a_run_trains_on_the_download(server, ndam, tmp_path):
    serve_the_sample(server)
    command = "train", "+experiment=en_de_nnjm_cat", "data=opus", "data.out_domains=[news]", *OVERRIDES
    server.faults["news"] = "cut"
    assert "could not download" in get_error_line(ndam(*command, f"hydra.run.dir={tmp_path / 'cut'}"))
    server.faults.clear()
    assert_success(ndam(*command, f"hydra.run.dir={tmp_path / 'run'}"))
    assert list(read_metrics(tmp_path / "run")["test_perplexity"]) == ["test"]
    assert server.requested_domains == ["ted", "news", "news"]


def test_extra_domains_are_downloaded_but_not_trained_on(cache):
    settings = DataSettings(opus=True, source="en", target="de")
    default_settings = opus.download_corpora(settings, cache, ["qed"])
    assert (default_settings.out_domains, (default_settings.directory / "qed").is_dir()) == (
        ("crawl", "europarl", "news"),
        True,
    )
    in_domain_settings = opus.download_corpora(settings.replace(out_domains=[]), cache, None)
    assert (in_domain_settings.out_domains, in_domain_settings.root) == ((), download_domains(cache).root)


@pytest.mark.slow
def test_translator_and_network_share_one_download(server, ndam, tmp_path):
    serve_the_sample(server)
    domains = "data.out_domains=[]", "translation.out_domains=[news]"
    translator = "translation=ncode", "translation.tuning_iterations=0", "translation.class_order=0"
    directories = f"hydra.run.dir={tmp_path / 'run'}", f"cache_dir={tmp_path / 'cache'}"
    assert_success(
        ndam("train", "+experiment=en_de_nnjm_cat", "data=opus", *domains, *translator, *OVERRIDES, *directories)
    )
    kinds = [entry.name.rpartition("-")[0] for entry in Cache(tmp_path / "cache").list_entries()]
    assert (kinds.count("opus"), kinds.count("aligner"), server.requested_domains) == (1, 1, ["ted", "news"])
