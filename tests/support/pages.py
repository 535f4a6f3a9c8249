"""Short pages of ordinary prose, which pass every rule on quality."""

ENGLISH = """The old mill stands at the edge of the village, where the river bends towards the sea.
For three hundred years it ground wheat and barley for every farm in the valley, and its wheel could be heard at night.
Today a small group of volunteers keeps it running on weekends.
They have replaced most of the timber, and they sell flour to visitors who come with their children."""
GERMAN = """Die alte Mühle steht am Rand des Dorfes, wo der Fluss eine weite Schleife macht.
Dreihundert Jahre lang mahlte sie Weizen und Gerste für alle Höfe im Tal, und nachts war ihr Rad weithin zu hören.
Heute hält eine kleine Gruppe von Freiwilligen sie an den Wochenenden in Gang.
Sie haben das meiste Holz ersetzt und verkaufen Mehl an Besucher, die mit ihren Kindern kommen."""
FRENCH = """Le vieux moulin se dresse au bout du village, là où la rivière tourne vers la mer.
Pendant trois cents ans, il a moulu le blé et l'orge de toutes les fermes de la vallée.
Aujourd'hui, un petit groupe de bénévoles le fait tourner pendant les fins de semaine.
Ils ont remplacé presque toute la charpente, et vendent de la farine aux visiteurs qui viennent avec leurs enfants."""
CHINESE = """老磨坊坐落在村子的边上，河水在那里转弯流向大海。三百年来，它为山谷里的每一户农家磨小麦和大麦。
如今，一小群志愿者在周末让它继续运转。他们更换了大部分木料，还把面粉卖给带着孩子前来参观的游客。"""
THAI = """โรงสีเก่าตั้งอยู่ริมหมู่บ้าน ตรงที่แม่น้ำไหลโค้งออกไปสู่ทะเล เป็นเวลาสามร้อยปีที่มันบดข้าวสาลีให้กับทุกครัวเรือนในหุบเขา
ทุกวันนี้อาสาสมัครกลุ่มเล็กช่วยกันดูแลให้ยังใช้งานได้ในวันหยุด พวกเขาเปลี่ยนไม้เกือบทั้งหมด
และขายแป้งให้นักท่องเที่ยวซึ่งพาลูกหลานมาเยี่ยมชม รายได้จากการขายนำไปซ่อมหลังคาและกังหันน้ำก่อนฤดูฝนจะมาถึง"""
