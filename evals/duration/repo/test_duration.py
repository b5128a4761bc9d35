import unittest

from duration import parse_duration


class Duration(unittest.TestCase):
    def test_one_unit(self):
        self.assertEqual(parse_duration("2m"), 120)
