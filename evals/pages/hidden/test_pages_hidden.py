import unittest

from pages import page_count


class Edges(unittest.TestCase):
    def test_a_partial_page(self):
        self.assertEqual(page_count(21, 10), 3)

    def test_no_items(self):
        self.assertEqual(page_count(0, 10), 0)
