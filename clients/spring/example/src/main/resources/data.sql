INSERT IGNORE INTO shop_product
WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 1000)
SELECT id, CONCAT('Product ', id), id * 100 FROM ids;
