import unittest

from duration import parse_duration


class Edges(unittest.TestCase):
    def test_several_units(self):
        self.assertEqual(parse_duration("1h30m5s"), 5405)

    def test_what_is_no_duration(self):
        for text in ["", "1h30", "h", "1x", "1h junk"]:
            with self.assertRaises(ValueError):
                parse_duration(text)
