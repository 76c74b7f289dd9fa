"""Playback, frame stepping, the player's position in the window, and clip downloads."""

from media import AVI_VIDEO_NAME, DEFAULT_VIDEO_NAME, SCENE_COLORS_BY_VIDEO_NAME, SILENT_VIDEO_NAME
from page_test_case import PageTestCase
from playwright.sync_api import expect
from polling import wait_until, wait_until_equal


class PlaybackTest(PageTestCase):
    def expect_paused_frame(self, expected_timestamp: str, expected_color_name: str) -> None:
        expect(self.page.locator("#current-time")).to_contain_text(f"{expected_timestamp} /")
        expect(self.page.locator("#play")).to_have_text("Play")
        wait_until_equal(self.get_displayed_color_name, expected_color_name)

    def assert_seeking_and_playback(self, video_name: str) -> None:
        scene_colors = SCENE_COLORS_BY_VIDEO_NAME[video_name]
        # The span crosses the segment boundary at 4 s, and ends on the last frame before a scene change.
        self.open_video(video_name, {"q": "green", "from": 3.8, "to": 6})
        self.page.click("#replay")
        self.expect_paused_frame("0:05.97", scene_colors[1])
        self.press_keys("ArrowRight")
        self.expect_paused_frame("0:06.00", scene_colors[2])
        self.press_keys(*["Shift+ArrowRight"] * 3)
        self.expect_paused_frame("0:09.00", scene_colors[3])
        self.press_keys("ArrowLeft")
        self.expect_paused_frame("0:08.97", scene_colors[2])
        self.click_track(11.5)
        self.page.click("#play")
        wait_until(lambda: self.page.locator("#video").evaluate("video => video.ended"))
        self.click_track(1)
        wait_until_equal(self.get_displayed_color_name, scene_colors[0])

    def test_playback_of_mp4_with_audio(self) -> None:
        self.assert_seeking_and_playback(DEFAULT_VIDEO_NAME)

    def test_playback_of_mkv_without_audio(self) -> None:
        self.assert_seeking_and_playback(SILENT_VIDEO_NAME)

    def test_playback_of_avi(self) -> None:
        self.assert_seeking_and_playback(AVI_VIDEO_NAME)

    def test_video_is_in_view_after_opening_result_in_short_window(self) -> None:
        self.page.set_viewport_size({"width": 844, "height": 390})
        self.open_page({"q": "red"})
        last_card = self.page.locator("#results a").last
        last_card.scroll_into_view_if_needed()
        self.assertGreater(self.page.evaluate("scrollY"), 0)
        last_card.click()
        wait_until(lambda: self.get_displayed_color_name() is not None)
        expect(self.page.locator("#video")).to_be_in_viewport(ratio=0.99)

    def test_second_clip_requested_during_first_is_downloaded(self) -> None:
        self.open_video(parameters={"from": 1, "to": 2})
        with self.proxy.delay_requests("GET", "/api/clip") as barrier:
            self.page.click("#clip")
            barrier.wait_for_request()
            self.drag_pointer_on_track(7, 8)
            self.page.click("#clip")
            expect(self.page.locator("#clip-status")).to_contain_text("2 clips")
        first_clip, second_clip = self.wait_for_downloads(2)
        self.assertNotEqual(first_clip, second_clip)
        self.assertEqual([first_clip[4:8], second_clip[4:8]], [b"ftyp", b"ftyp"])
