from playwright.sync_api import expect

from tests.archives import tree, zipped
from tests.pages.browsing import MARKUP, follow, press, review, sign_in
from tests.servers import ROOT, Server
from wvprompt.client.developer import DeveloperClient
from wvprompt_developer.tables import PromptRow


def test_an_upload_asks_for_its_reading_and_a_delete_says_what_needs_it(page, tmp_path):
    files = tree("{a,b}")
    rows = "".join(f"{path}\t{'xy'[n % 2]}\n" for n, path in enumerate(files))
    archive = zipped(files | {"meta.tsv": f"file\tdx {MARKUP}\n{rows}".encode()})
    with Server("developer", tmp_path) as server, DeveloperClient(server.url, server.key) as client:
        sign_in(page, server.url, server.key)
        follow(page, "Datasets")
        upload = {"name": "skin.zip", "mimeType": "application/zip", "buffer": archive}
        page.locator("[type=file]").set_input_files(upload)
        press(page, "Upload")
        expect(page.get_by_role("alert")).to_contain_text("With layout 'class': 'a', 'b'.")
        review(page, "Datasets")
        page.get_by_label("Label column").fill(f"dx {MARKUP}")
        press(page, "Upload")
        review(page, "skin")
        expect(page.get_by_text("Labels from")).to_contain_text(f"meta.tsv: dx {MARKUP} (8 images)")

        follow(page, "Datasets")
        page.locator("[type=file]").set_input_files(upload)
        page.get_by_label("Layout").select_option("class")
        press(page, "Upload")
        expect(page.get_by_text("Labels from")).to_contain_text("folders (8 images)")

        prompt = client.add_prompt(ROOT / "tests/fixtures/v1/digits.bundle", f"moles {MARKUP}")
        with server.context.db.write() as session:
            session.get_one(PromptRow, prompt.id).dataset_id = page.url.rpartition("/")[2]
        page.reload()
        review(page, "skin")
        asked = []
        page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
        press(page, "Delete dataset")
        review(page, "Datasets")
        assert f"trained on it: moles {MARKUP}." in asked[0]
        assert len(list(client.datasets())) == 1
